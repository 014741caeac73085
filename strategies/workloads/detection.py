"""The images and the detector of a UAV run, which the server and every node build identically from one setup."""

from dataclasses import dataclass
from functools import lru_cache

from learning.data.dataset import Indices
from learning.detection.dataset import AnnotatedImage, DetectionDataset, find_majority_classes
from learning.detection.detector import DetectionModel, get_pixel_range
from learning.detection.sites import BySite
from learning.partitions import Partition
from strategies.common.instantiation import build_component
from strategies.common.random_streams import RandomStream
from strategies.errors import convert_input_errors
from strategies.workloads.cameras import Cameras
from strategies.workloads.setup import DetectionSetup


@dataclass(frozen=True)
class DetectionWorkload:
    setup: DetectionSetup
    data: DetectionDataset
    evaluation_images: list[AnnotatedImage]  # the test split, or the validation split if requested or there is no test
    partition_indices: list[Indices]  # by UAV: the indices of its training images
    model: DetectionModel  # with the initial weights; shared, so copy it before changing it
    cameras: Cameras | None  # None without a `fleet`

    @property
    def evaluates_on_test(self) -> bool:
        return self.evaluation_images is self.data.test


@lru_cache(maxsize=1)
def load_detection_workload(setup_json: str, run_token: str) -> DetectionWorkload:
    """Build the workload of a DetectionSetup, once in each process.

    Args:
        run_token: Part of the cache key, so that a later run reads its files again.
    """
    setup = DetectionSetup.model_validate_json(setup_json)
    data = build_component("data", setup.data, DetectionDataset)
    evaluates_on_validation = setup.validation or not data.test
    if evaluates_on_validation:
        with convert_input_errors("data"):
            data = data.with_validation()
    partition_indices = _partition_images(setup, data.train)
    with setup.seed_initial_weights():
        model = build_component("model", setup.model, DetectionModel, classes=data.class_names)
    with convert_input_errors("model.checkpoint"):
        data = data.with_model_range(get_pixel_range(model))
    evaluation_images = data.val if evaluates_on_validation else data.test
    cameras = Cameras(setup.fleet, setup, data.train) if setup.fleet else None
    return DetectionWorkload(setup, data, evaluation_images, partition_indices, model, cameras)


def _partition_images(setup: DetectionSetup, images: list[AnnotatedImage]) -> list[Indices]:
    partition = build_component("partition", setup.partition, object)
    rng = RandomStream.PARTITION.create_rng(setup.seed)
    with convert_input_errors("partition"):
        if isinstance(partition, BySite):
            return partition.assign_samples([image.name for image in images], setup.devices, rng)
        if isinstance(partition, Partition):
            return partition.assign_samples(find_majority_classes(images), setup.devices, rng)
        raise ValueError(f"expected a Partition, but got a {type(partition).__name__}")
