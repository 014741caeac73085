"""PYTHONPATH=examples fedsense run --config-dir examples/conf fleet=own"""

import numpy as np

from sensing.covariance import Floats, Noise


class ShotNoise(Noise):
    """A Gaussian approximation of photon shot noise, without saturation or quantisation.

    A pixel of value u gets noise of variance (|u| + dark_level) · c₁/(p·q). `dark_level` is in the units of the pixels.
    """

    def __init__(self, dark_level: float) -> None:
        self.dark_level = dark_level

    def sense(self, clean: Floats, white: Floats, variance: Floats) -> Floats:
        """Return noisy readings, given standard normal values `white` and each sample's `variance` c₁/(p·q)."""
        pixel_variance = variance * (np.abs(clean) + self.dark_level)
        return clean + np.sqrt(pixel_variance) * white
