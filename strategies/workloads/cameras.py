"""The simulated cameras of a mission that has a `fleet`: they add the sensing noise of eq. (6) to whole images."""

from collections.abc import Mapping, Sequence

import numpy as np

from learning.detection.data_loader import resize_image
from learning.detection.dataset import AnnotatedImage
from learning.images.image_files import Pixels
from sensing.covariance import Floats
from sensing.fleet import Fleet, Modality
from sensing.policy import Choice
from strategies.errors import BadInputError, convert_input_errors
from strategies.workloads.sensors import Signal, attach_sensors, draw_noise_keys
from strategies.workloads.setup import DetectionSetup

_EXAMPLE_COUNT = 4  # the number of training images with which a Sensor is built
_MAX_PIXEL_VALUE = 255


class Cameras:
    """The sensor suites of the UAVs.

    A sensor's frame is [RGB channel, row, column] at the training size, with values from 0 to 1. An image that is not
    square fills the frame's top left part.

    Attributes:
        modalities: Those of the whole fleet.
        devices: Each UAV's suite.
    """

    def __init__(self, fleet: Fleet, setup: DetectionSetup, training_images: Sequence[AnnotatedImage]) -> None:
        self._size_px = setup.train.image_size
        self.feature_count = 3 * self._size_px**2
        with convert_input_errors("data"):
            examples = [
                self._build_frame(self._resize(image.read_pixels())) for image in training_images[:_EXAMPLE_COUNT]
            ]
        signal = Signal((3, self._size_px, self._size_px), np.concatenate(examples))
        self.modalities, self.devices = attach_sensors(fleet, setup.devices, lambda _name: signal)
        self._noise_keys = draw_noise_keys(setup.seed, setup.devices)
        if any(device.initial_samples for device in self.devices):
            raise BadInputError("fleet: initial_samples must be 0 in a mission, whose UAVs take off without images")

    def get_usable_modalities(self, uav_index: int) -> Mapping[str, Modality]:
        """Return a UAV's cameras and the fleet's others, which a baseline policy may assign to it."""
        return {**self.modalities, **self.devices[uav_index].sensors}

    def limit_rates(self, uav_index: int, min_interval_s: float) -> dict[str, Modality]:
        """Return a UAV's usable modalities, at rates that an aircraft with `min_interval_s` can trigger."""
        modalities = self.get_usable_modalities(uav_index)
        return {name: modality.with_max_rate(1 / min_interval_s) for name, modality in modalities.items()}

    def add_noise(self, pixels: Pixels, uav_index: int, image_index: int, choice: Choice) -> Pixels:
        """Return the image at the training size, as `choice` senses it. Values saturate at 0 and 255.

        Args:
            image_index: The image's position among those that the UAV stores. It determines the random draws.
        """
        pixels = self._resize(pixels)
        if choice.modality is None:
            return pixels
        modalities = self.get_usable_modalities(uav_index)
        frame = modalities[choice.modality].sensor.read_samples(
            self._build_frame(pixels),
            self._noise_keys[[uav_index]],
            np.array([image_index]),
            np.array([choice.compute_variance(modalities)], np.float32),
        )
        height, width = pixels.shape[:2]
        bgr_values = frame.reshape(3, self._size_px, self._size_px)[::-1, :height, :width].transpose(1, 2, 0)
        return np.ascontiguousarray(np.rint(bgr_values.clip(0, 1) * _MAX_PIXEL_VALUE), np.uint8)

    def _resize(self, pixels: Pixels) -> Pixels:
        return resize_image(pixels, self._size_px)

    def _build_frame(self, pixels: Pixels) -> Floats:
        """Return a BGR image of at most the training size as a frame [1, feature]."""
        height, width = pixels.shape[:2]
        frame = np.zeros((3, self._size_px, self._size_px), np.float32)
        frame[::-1, :height, :width] = pixels.transpose(2, 0, 1) / _MAX_PIXEL_VALUE
        return frame.reshape(1, -1)
