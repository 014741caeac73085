"""The audit's entry point."""

import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from uav.audit.clearance import check_clearance
from uav.audit.fence_export import check_fences, check_rally_points
from uav.audit.geodesy import Array, LocalFrame
from uav.audit.heights import Heights, check_heights
from uav.audit.legs import Legs
from uav.audit.overlap import check_coverage, check_front_overlap
from uav.audit.parsing import parse_fence_file, parse_item_table, parse_plan, parse_rally_file
from uav.audit.performance import check_battery, check_speeds
from uav.audit.requirements import Requirements
from uav.audit.separation import check_separation
from uav.audit.structure import check_formats_agree, check_items, check_takeoff_and_landing
from uav.audit.violations import Violation, ViolationType

_SORTIE_FILE_NAME = re.compile(r"(?P<stem>uav-(?P<uav_index>\d+)-sortie-(?P<sortie_number>\d+))\.(plan|waypoints)")
_FENCE_FILE_NAME = "fence.txt"
_RALLY_FILE_NAME = "rally.txt"


def audit_files(files: Mapping[str, bytes], requirements: Requirements) -> list[Violation]:
    """Return every way in which the mission files, by name, fail `requirements`.

    A leg that several sorties share is reported for the first of them. If a sortie cannot be read, the checks of the
    flight paths are skipped. Raise OSError or ValueError if the elevation file is unreadable.
    """
    frame = LocalFrame(requirements.uavs[0].pad)
    pads_m = frame.project_positions([uav.pad for uav in requirements.uavs])
    reader = _FileReader(files, requirements, frame)
    reader.check_fence_files()
    sorties_by_uav = reader.read_sorties()
    violations = reader.violations
    if sorties_by_uav is None:
        return violations
    unique_legs = []
    for uav, sorties, pad_m in zip(requirements.uavs, sorties_by_uav, pads_m, strict=True):
        for sortie in sorties:
            violations.extend(check_takeoff_and_landing(sortie, pad_m))
        legs = Legs.concatenate(sorties)
        violations.extend(check_speeds(legs, uav, requirements.max_speed_mps))
        violations.extend(check_battery(legs, uav))
        unique_legs.append(legs.drop_duplicates())
    violations.extend(_check_paths(Legs.concatenate(unique_legs), requirements, frame, pads_m))
    return violations


def _check_paths(legs: Legs, requirements: Requirements, frame: LocalFrame, pads_m: Array) -> Iterator[Violation]:
    if requirements.elevation_file is None:
        pad_elevations_m = np.zeros(len(pads_m))
        heights = Heights.from_flat_ground(legs)
    else:
        from uav.audit.elevation import open_elevation_model  # loads rasterio

        with open_elevation_model(requirements.elevation_file, frame) as model:
            pad_elevations_m = model.get_elevations_m(model.convert_to_pixels(pads_m))
            scan_heights_m = np.array([uav.scan_height_m for uav in requirements.uavs])
            heights = Heights.from_terrain(legs, model, pad_elevations_m, scan_heights_m)
    yield from check_separation(legs, pad_elevations_m, requirements.separation_m)
    yield from check_clearance(legs, requirements, frame)
    yield from check_heights(legs, heights, requirements, pads_m)
    yield from check_front_overlap(legs, heights.min_m, requirements)
    yield from check_coverage(legs, heights.min_m, requirements, frame, pads_m)


class _FileReader:
    """Parses the files, and collects in `violations` what each shows by itself."""

    def __init__(self, files: Mapping[str, bytes], requirements: Requirements, frame: LocalFrame) -> None:
        self._files = files
        self._requirements = requirements
        self._frame = frame
        self.violations: list[Violation] = []

    def check_fence_files(self) -> None:
        """Check ArduPilot's fence and rally files, which are required if the source has any fences or rally points."""
        requirements = self._requirements
        if requirements.fences or _FENCE_FILE_NAME in self._files:
            fences = self._parse_file(_FENCE_FILE_NAME, parse_fence_file)
            if fences is not None:
                self.violations.extend(check_fences(_FENCE_FILE_NAME, fences, requirements.fences))
        if requirements.rally_points or _RALLY_FILE_NAME in self._files:
            rally_points = self._parse_file(_RALLY_FILE_NAME, parse_rally_file)
            if rally_points is not None:
                self.violations.extend(check_rally_points(_RALLY_FILE_NAME, rally_points, requirements.rally_points))

    def read_sorties(self) -> list[list[Legs]] | None:
        """Return the sorties of each UAV, or None if one is missing or is not a valid sortie."""
        uav_count = len(self._requirements.uavs)
        stems_by_uav: list[dict[int, str]] = [{} for _ in range(uav_count)]
        for name in self._files:
            match = _SORTIE_FILE_NAME.fullmatch(name)
            if match and int(match["uav_index"]) < uav_count:
                stems_by_uav[int(match["uav_index"])][int(match["sortie_number"])] = match["stem"]
            elif name.endswith((".plan", ".waypoints")):
                message = f"{name}: expected the name of a sortie of one of {uav_count} UAVs"
                self.violations.append(Violation(ViolationType.MALFORMED_FILE, message))
        sorties_by_uav: list[list[Legs]] = [[] for _ in range(uav_count)]
        is_complete = True
        for uav_index, stems in enumerate(stems_by_uav):
            for sortie_number in range(1, max(len(stems), 1) + 1):
                stem = stems.get(sortie_number, f"uav-{uav_index}-sortie-{sortie_number:02}")
                sortie = self._read_sortie(stem, uav_index)
                if sortie is None:
                    is_complete = False
                else:
                    sorties_by_uav[uav_index].append(sortie)
        return sorties_by_uav if is_complete else None

    def _read_sortie(self, stem: str, uav_index: int) -> Legs | None:
        requirements = self._requirements
        name = f"{stem}.plan"
        plan = self._parse_file(name, parse_plan)
        waypoint_items = self._parse_file(f"{stem}.waypoints", parse_item_table)
        if plan is None or waypoint_items is None:
            return None
        self.violations.extend(check_formats_agree(stem, plan.items, waypoint_items))
        self.violations.extend(check_fences(name, plan.fences, requirements.fences))
        self.violations.extend(check_rally_points(name, plan.rally_points, requirements.rally_points))
        if len(plan.items) > requirements.max_item_count:
            message = f"{name} has {len(plan.items)} items with home; the limit is {requirements.max_item_count}"
            self.violations.append(Violation(ViolationType.ITEM_COUNT, message))
        structure_violations = list(check_items(name, plan.items))
        self.violations.extend(structure_violations)
        return None if structure_violations else Legs.from_items(name, uav_index, plan.items, self._frame)

    def _parse_file[Content](self, name: str, parse_content: Callable[[bytes], Content]) -> Content | None:
        if name not in self._files:
            self.violations.append(Violation(ViolationType.MISSING_FILE, f"{name} is missing"))
            return None
        try:
            return parse_content(self._files[name])
        except ValueError as error:
            self.violations.append(Violation(ViolationType.MALFORMED_FILE, f"{name} is malformed: {error}"))
            return None
