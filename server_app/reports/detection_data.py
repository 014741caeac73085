"""The summary of a detection run's dataset, for summary.json, the terminal and the report."""

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel

from learning.detection.dataset import DetectionDataset
from learning.images.image_reader import RangeSource
from learning.images.pixel_range import PixelRange

_MAX_PRINTED_CLASS_COUNT = 30


class DetectionDataSummary(BaseModel, frozen=True):
    """The `dataset` entry of summary.json."""

    file: str | None  # None for generated data
    class_names: list[str]  # in the order of the model's outputs
    image_counts: dict[str, int]  # by split
    box_counts: dict[str, int]
    pixel_range: PixelRange | None  # None for 8-bit images
    pixel_range_source: RangeSource | None
    adjustments: dict[str, int]  # how many images or boxes were dropped or clipped, by reason

    @classmethod
    def from_data(cls, data: DetectionDataset) -> Self:
        splits = {"train": data.train, "val": data.val, "test": data.test}
        return cls(
            file=str(data.description_file) if data.description_file else None,
            class_names=data.class_names,
            image_counts={split: len(images) for split, images in splits.items()},
            box_counts={split: sum(len(image.boxes) for image in images) for split, images in splits.items()},
            pixel_range=data.pixel_range,
            pixel_range_source=data.reader.range_source if data.reader else None,
            adjustments=data.adjustments,
        )

    def format_fields(self) -> dict[str, str]:
        """Return the text to print, by label."""
        fields = {"Dataset file": self.file} if self.file else {}
        fields["Classes"] = ", ".join(self.class_names[:_MAX_PRINTED_CLASS_COUNT])
        if len(self.class_names) > _MAX_PRINTED_CLASS_COUNT:
            fields["Classes"] += f" and {len(self.class_names) - _MAX_PRINTED_CLASS_COUNT:,} more"
        fields["Splits"] = "; ".join(
            f"{split} has {image_count:,} images with {self.box_counts[split]:,} boxes"
            for split, image_count in self.image_counts.items()
            if image_count
        )
        fields["Pixel range"] = "0 to 255 (8-bit)"
        if self.pixel_range:
            fields["Pixel range"] = f"{self.pixel_range}, from {self.pixel_range_source}"
        adjustments = [f"{reason}: {count:,}" for reason, count in self.adjustments.items()]
        fields["Dropped or clipped"] = "; ".join(adjustments) or "nothing"
        return fields


def check_resumed_range(recorded_values: Mapping[str, float] | None, pixel_range: PixelRange | None) -> None:
    """Raise ValueError unless the images are scaled as they were before the checkpoint.

    Args:
        recorded_values: The checkpoint's range. It is None for 8-bit images, and in checkpoints of earlier versions.
    """
    recorded_range = PixelRange.model_validate(recorded_values) if recorded_values else None
    if recorded_range != pixel_range:
        raise ValueError(
            f"the run began with {_describe_scaling(recorded_range)}, but would continue with "
            f"{_describe_scaling(pixel_range)}; start a new run"
        )


def _describe_scaling(pixel_range: PixelRange | None) -> str:
    return f"the pixel range {pixel_range}" if pixel_range else "the upper 8 bits of each pixel"
