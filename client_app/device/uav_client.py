"""Image capture and storage on a real UAV's computer.

The node writes the mission files for the pilot. It never commands the aircraft.
"""

import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from client_app.device.config import DeviceConfig
from client_app.device.sample_store import UAV_IMAGE_KIND, DeviceStore
from client_app.device.source import truncate_warnings
from client_app.device.uav_accumulation import WaitRule, accumulate_images
from client_app.device.uav_config import UavNodeConfig
from client_app.device.uav_image_source import StoredImages, UavImageSource
from client_app.device.uav_labels import BoxLabeller
from client_app.uav_client import CaptureResult, UavClient
from learning.detection.dataset import AnnotatedImage
from learning.detection.detector import build_from_architecture
from strategies.common.filesystem import replace_file
from strategies.common.random_streams import RandomStream
from strategies.errors import BadInputError, RunError
from strategies.protocol.uav_capabilities import UavLimits
from strategies.protocol.uav_messages import FlightAssignment, FlyRequest, MissionPayload, UavReport
from strategies.workloads.setup import DetectionSetup

logger = logging.getLogger(__name__)

_MISSIONS_DIRECTORY = "missions"  # in the data directory
_LIMIT_TOLERANCE = 1e-6  # relative; planners put a flight exactly on its limit


class RealUavClient(UavClient):
    """The one real UAV of a node. Unlike a simulated one, it neither degrades its images nor fails at random."""

    def __init__(self, device_config: DeviceConfig, mission: MissionPayload, setup_json: str) -> None:
        self._device_config = device_config
        self._uav_config = UavNodeConfig.from_device_config(device_config)
        self._mission = mission
        setup = DetectionSetup.model_validate_json(setup_json)
        super().__init__(build_from_architecture(mission.architecture, mission.classes), setup)

    @contextmanager
    def _capture_round(self, request: FlyRequest) -> Iterator[CaptureResult]:
        ((device, assignment),) = request.assignments.items()
        _check_limits(assignment, self._mission, self._uav_config.limits)
        source_config = self._uav_config.source
        if not source_config.folder.is_dir():
            raise BadInputError(f"uav.source.folder: the directory {source_config.folder} does not exist")
        labeller = BoxLabeller(source_config, self._mission.classes, self._setup.train)

        with self._device_config.open_store() as store:
            # The mission files come first, since no image arrives before the flight.
            has_mission_files, warnings = self._provide_mission_files(request.run_id, labeller.unknown_class_names)
            image_size_px = self._setup.train.image_size
            source = UavImageSource(source_config, labeller, image_size_px, request.run_id, self._mission.pixel_range)
            stored_count = 0
            if request.accumulates:
                warnings += self._accumulate_images(store, source, request, request.sample_windows[device].size)
                stored_images = _select_images(store, request, first_round=1)
                stored_count = len(stored_images)
                images = self._draw_epochs(stored_images, request, device) if stored_images else []
            else:
                warnings += self._collect_images(store, source, request, assignment.samples)
                images = self._load_unreported_images(store, request, device)
            if not images:
                warnings.append("no new images arrived, so the UAV did not train")
            summary = store.summarise_rounds(request.run_id, request.get_first_unreported_round(device), request.round)
            report = UavReport(
                device=device,
                stored=stored_count,
                arrived=summary.sample_count,
                model_labelled=summary.model_labelled_count,
                has_mission_files=has_mission_files,
            )
            yield CaptureResult({device: images} if images else {}, [report], warnings)

    def _provide_mission_files(self, run_id: str, unknown_class_names: list[str]) -> tuple[bool, list[str]]:
        """Write the mission files unless they exist. Return whether they now exist, and warnings for the server.

        Existing files belong to the pilot, and are never replaced.
        """
        run_name = re.sub(r"[^\w-]", "_", run_id)[:100]
        # The digest separates two plans of the same run.
        directory = self._device_config.data / _MISSIONS_DIRECTORY / f"{run_name}-{self._mission.digest}"
        if directory.exists():
            return True, []
        if not self._mission.files:  # the server omits them after the node has reported that it has them
            return False, [f"{directory} is missing, and will be written again"]
        _write_mission_files(directory, self._mission.files)
        logger.warning("The mission's files are in %s", directory)
        warnings = [f"the mission files are in {directory}"]
        if unknown_class_names:
            warnings.append(
                f"the run does not have the classes {unknown_class_names[:10]}, so such objects count as background"
            )
        return True, warnings

    def _get_timeout_s(self) -> float:
        """Return the maximum time that a round waits for images."""
        if self._uav_config.wait_s is None:
            return self._mission.max_wait_s
        return min(self._uav_config.wait_s, self._mission.max_wait_s)

    def _accumulate_images(
        self, store: DeviceStore, source: UavImageSource, request: FlyRequest, expected_count: int
    ) -> list[str]:
        """Store all new images, and wait until the run has `expected_count`. Return warnings for the server."""
        assert self._mission.capture_plan is not None
        rule = WaitRule(expected_count, self._get_timeout_s(), self._mission.capture_plan)
        logger.warning(
            "Round %d waits up to %.0f s until %d images are stored.", request.round, rule.timeout_s, expected_count
        )
        return truncate_warnings(accumulate_images(source, store, request.run_id, request.round, rule))

    def _collect_images(
        self, store: DeviceStore, source: UavImageSource, request: FlyRequest, image_count: int
    ) -> list[str]:
        """Wait for `image_count` images, and store those that arrive. Return warnings for the server."""
        timeout_s = self._get_timeout_s()
        logger.warning("Round %d waits up to %.0f s for %d images.", request.round, timeout_s, image_count)
        warnings = truncate_warnings(source.collect_images(store, request.round, image_count, timeout_s))
        arrived_count = store.summarise_rounds(request.run_id, request.round, request.round).sample_count
        if arrived_count < image_count:
            warnings.append(f"{arrived_count} of the {image_count} images requested arrived within {timeout_s:g} s")
        return warnings

    def _load_unreported_images(self, store: DeviceStore, request: FlyRequest, device: int) -> list[AnnotatedImage]:
        """Return the images of the rounds since the last report.

        They are shuffled, since consecutive frames are nearly identical and would make poor batches.
        """
        images = _select_images(store, request, request.get_first_unreported_round(device))
        rng = RandomStream.IMAGE_ORDER.create_rng(self._setup.seed, device, request.round)
        return [images[index] for index in rng.permutation(len(images)).tolist()]


def _select_images(store: DeviceStore, request: FlyRequest, first_round: int) -> StoredImages:
    """Return the images that the run has stored from `first_round` to the round of `request`."""
    rounds = range(first_round, request.round + 1)
    selection = store.select_samples(
        request.run_id, rounds, max_earlier_samples=0, is_usable=lambda kind, _: kind == UAV_IMAGE_KIND
    )
    return StoredImages(selection)


def _check_limits(assignment: FlightAssignment, mission: MissionPayload, limits: UavLimits) -> None:
    """Raise RunError if any part of the flight violates the [uav.limits] of device.toml."""
    flight = mission.flight
    altitudes_m = (assignment.altitude_m, flight.altitude_m, flight.transit_altitude_m or flight.altitude_m)
    scan_speeds_mps = (assignment.scan_speed_mps, flight.scan_speed_mps)
    transfer_speeds_mps = (flight.broadcast_speed_mps or 0, flight.upload_speed_mps or 0)
    values_by_limit = {
        "min_altitude_m": altitudes_m,
        "max_altitude_m": altitudes_m,
        "min_speed_mps": scan_speeds_mps,
        "max_speed_mps": (*scan_speeds_mps, *transfer_speeds_mps, mission.top_speed_mps),
        "max_samples": (assignment.samples,),
    }
    for key, limit in limits.model_dump(exclude_none=True).items():
        for value in values_by_limit[key]:
            if key.startswith("min"):
                is_within_limit = value >= limit * (1 - _LIMIT_TOLERANCE)
            else:
                is_within_limit = 0 <= value <= limit * (1 + _LIMIT_TOLERANCE)
            if not is_within_limit:
                raise RunError(f"The node rejects the value {value:g}, since its uav.limits.{key} is {limit:g}.")


def _write_mission_files(directory: Path, text_by_name: dict[str, str]) -> None:
    """Create `directory` with these files, atomically."""
    temp_directory = directory.with_name(f".{directory.name}.partial")
    try:
        shutil.rmtree(temp_directory, ignore_errors=True)
        temp_directory.mkdir(parents=True)
        for name, text in text_by_name.items():
            # Durable, since a file truncated by a power failure could end a sortie in mid-air.
            replace_file(temp_directory / name, text.encode(), durable=True)
        temp_directory.rename(directory)
    except OSError as error:
        shutil.rmtree(temp_directory, ignore_errors=True)
        raise RunError(f"The mission files cannot be written to {directory}: {error.strerror}.") from error
