"""The loss of image quality from a flight's speed and altitude: motion blur and a coarser ground resolution.

The model leaves out haze, vibration, rolling shutter, and the wider field of view from a higher altitude.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from uav.geometry.paths import Array
from uav.mission import Camera

_MIN_RESAMPLING_RATIO = 1.02  # resampling by less would lose more detail than the flight does
_EXPOSURE_SAMPLES_PER_ROW = 64


@dataclass(frozen=True)
class CameraView:
    """The resolution and motion blur of the images that one flight captures."""

    gsd_cm: float  # the ground distance that a pixel covers
    blur_cm: float  # the distance flown during the exposure

    @classmethod
    def from_flight(cls, camera: Camera, speed_mps: float, gsd_cm: float) -> "CameraView":
        """Return the view at a ground speed, with blur = speed × exposure time."""
        return cls(gsd_cm, 100 * speed_mps * camera.exposure_s)

    def degrade_image(self, pixels: Array, source_gsd_cm: float) -> Array:
        """Return an image as this view captures it. Its size is unchanged, so its boxes stay valid.

        A coarser view loses detail by the ratio of the two GSDs, and a finer one gains none.

        Args:
            pixels: The image as [row, column, channel]. The track runs along its vertical axis.
            source_gsd_cm: The ground distance that a pixel of the image covers.
        """
        height, width = pixels.shape[:2]
        blur_px = min(self.blur_cm / source_gsd_cm, 2 * height)
        blurred = cv2.filter2D(pixels, -1, _build_blur_kernel(blur_px))
        gsd_ratio = self.gsd_cm / source_gsd_cm
        if gsd_ratio <= _MIN_RESAMPLING_RATIO:
            return blurred
        coarse_size = max(1, round(width / gsd_ratio)), max(1, round(height / gsd_ratio))
        coarse = cv2.resize(blurred, coarse_size, interpolation=cv2.INTER_AREA)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def _build_blur_kernel(length_px: float) -> Array:
    """Return a one-column kernel: the mean, over the exposure, of linear interpolation between the image's rows."""
    radius_px = math.ceil(length_px / 2)
    kernel_size = 2 * radius_px + 1
    sample_count = _EXPOSURE_SAMPLES_PER_ROW * (radius_px + 1)
    positions_px = radius_px + length_px * ((np.arange(sample_count) + 0.5) / sample_count - 0.5)
    lower_row, fraction = np.divmod(positions_px, 1)
    rows = np.concatenate([lower_row, lower_row + 1]).astype(int)
    weights = np.bincount(rows, np.concatenate([1 - fraction, fraction]), minlength=kernel_size)
    return weights[:kernel_size, None] / sample_count
