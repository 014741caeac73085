"""Settings for detector training. They are outside `learning.detection`, so config validation loads no Ultralytics."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

STRIDE_PX = 32  # of YOLO11's coarsest feature map

Fraction = Annotated[float, Field(ge=0, le=1)]


class _FrozenSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Augmentation(_FrozenSettings):
    """Ultralytics' augmentation settings, under the same names."""

    hsv_h: Fraction
    hsv_s: Fraction
    hsv_v: Fraction
    degrees: float = Field(ge=0, le=180)
    translate: Fraction
    scale: float = Field(ge=0, lt=1)
    fliplr: Fraction
    flipud: Fraction
    mosaic: Fraction


class DetectorSettings(_FrozenSettings):
    """The `train` config of a detection run."""

    image_size: int = Field(ge=2 * STRIDE_PX, le=4096, multiple_of=STRIDE_PX)  # the longer side, in pixels
    batch_size: int = Field(ge=1, le=4096)
    optimiser: Literal["muon", "adamw", "sgd"]
    learning_rate: float = Field(gt=0, le=1e30)
    warmup_share: float = Field(ge=0, lt=1)  # fraction of the run
    weight_decay: float = Field(ge=0)
    precision: Literal["auto", "float32", "bfloat16"]
    processor: Literal["auto", "cpu", "cuda"]
    augment: Augmentation

    def compute_learning_rate(self, progress: float) -> float:
        """Return the rate of a linear warm-up and a linear decay, where `progress` goes from 0 to 1 over the run."""
        warmup_factor = progress / self.warmup_share if self.warmup_share else 1
        decay_factor = (1 - progress) / (1 - self.warmup_share)
        return self.learning_rate * min(warmup_factor, decay_factor)
