"""The classifier that labels a camera's frames: the model of a finished run, or a user's function or class."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import safetensors.torch
import torch
import yaml
from hydra.utils import instantiate
from numpy.typing import NDArray
from torch import nn

from client_app.device.preprocessing import convert_to_inputs
from client_app.device.samples import convert_to_class_name
from client_app.device.source_config import TEACHER_RUN_FILES, check_teacher_run
from learning import mnist
from learning.images.image_files import RawPixels, convert_to_8_bit, convert_to_planes
from learning.images.pixel_checks import PixelSummary, find_range_mismatch
from learning.images.pixel_range import UNIT_RANGE, PixelRange
from strategies.common.instantiation import Component, build_component, load_target
from strategies.errors import convert_input_errors
from strategies.protocol.node_capabilities import InputSchema


@runtime_checkable
class Teacher(Protocol):
    def __call__(self, frame: NDArray[np.uint8], /) -> str | int | tuple[str | int, float]:
        """Return the class name of `frame` [height, width, RGB], optionally with a confidence from 0 to 1."""
        ...


def label_frame(teacher: Teacher, frame: RawPixels, pixel_range: PixelRange | None) -> tuple[str, float]:
    """Return a frame's class and the confidence. A teacher without a pixel range gets it scaled by the run's."""
    if isinstance(teacher, RunTeacher) and teacher.pixel_range:
        return teacher.classify_frame(frame)
    bgr_pixels = convert_to_8_bit(frame, pixel_range, "a frame")
    prediction = teacher(np.ascontiguousarray(bgr_pixels[..., ::-1]))
    label, confidence = prediction if isinstance(prediction, tuple) else (prediction, 1.0)
    if not 0 <= confidence <= 1:
        raise ValueError(f"the teacher's confidence is {confidence}, but it must be from 0 to 1")
    return convert_to_class_name(label), float(confidence)


def load_teacher(config_key: str, config: Path | Component, schema: InputSchema, node_directory: Path) -> Teacher:
    """Load the teacher that `config` names. A user's function is the teacher itself, and a class is instantiated."""
    with convert_input_errors(config_key):
        if isinstance(config, Path):
            return RunTeacher(config_key, config, schema)
        if inspect.isfunction(load_target(config)):
            function: Callable[..., str] = instantiate(config, _convert_="all", _partial_=True)
            return function
    return build_component(config_key, config, Teacher, task=schema, folder=node_directory)  # type: ignore[type-abstract]


class RunTeacher:
    """The final model of a run on images. It needs the run's directory, but not its data."""

    def __init__(self, config_key: str, run_directory: Path, schema: InputSchema) -> None:
        check_teacher_run(run_directory)
        weights_file, config_file, summary_file = (run_directory / name for name in TEACHER_RUN_FILES)
        try:
            run_config = yaml.safe_load(config_file.read_bytes())
            state_dict = safetensors.torch.load_file(weights_file)
            summary = json.loads(summary_file.read_bytes())
            model_config = run_config["model"]
            class_names = summary["class_names"]
            self.pixel_range = _read_pixel_range(summary)
            candidate_shapes, class_count = _infer_model_dimensions(run_config["data"], schema)
        except (KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise ValueError(f"{run_directory} is damaged, or its run did not train a classifier: {error}") from error

        mismatch = find_range_mismatch(PixelSummary("uint8"), self.pixel_range)
        if mismatch and schema.pixel_range is None:
            raise ValueError(f"{run_directory} cannot label this run's frames: {mismatch}")

        self._class_names: list[str] = class_names or list(map(str, range(class_count)))
        for shape in candidate_shapes:
            model = build_component(
                f"{config_key}: model", model_config, nn.Module, input_shape=shape, classes=len(self._class_names)
            )
            try:
                model.load_state_dict(state_dict)
            except RuntimeError:
                continue
            self._model = model.eval()
            self._input_shape = shape
            return
        raise ValueError(
            f"the weights in {run_directory} do not fit its model for images of shape {list(candidate_shapes[-1])}"
        )

    def __call__(self, frame: NDArray[np.uint8], /) -> tuple[str, float]:
        return self.classify_frame(frame[..., ::-1])

    def classify_frame(self, frame: RawPixels) -> tuple[str, float]:
        """Return the class and the confidence for a BGR or grey frame in the units of the teacher's training data."""
        planes = convert_to_planes(frame, self.pixel_range, "the teacher cannot label a frame", self._input_shape)
        with torch.no_grad():
            logits = self._model(torch.from_numpy(convert_to_inputs(planes[None])))
        confidence, class_id = logits[0, : len(self._class_names)].softmax(0).max(0)
        return self._class_names[class_id], float(confidence)


def _read_pixel_range(summary: dict[str, Any]) -> PixelRange | None:
    """Return the range of a run's images, or None if they were 8-bit or the run did not record it."""
    (offset,) = summary.get("offset", [0])
    (scale,) = summary.get("scale", [1])
    pixel_range = PixelRange(low=offset, high=offset + scale)
    return None if pixel_range == UNIT_RANGE else pixel_range


def _infer_model_dimensions(data_config: Component, schema: InputSchema) -> tuple[list[tuple[int, ...]], int]:
    """Return the input shapes that a run's model may have, and its class count for a run without class names."""
    if data_config["_target_"].startswith("learning.mnist."):
        return [mnist.IMAGE_SHAPE], mnist.CLASS_COUNT
    class_count = len(schema.class_names)
    size_px = data_config.get("size_px")
    if size_px:  # the config does not record whether the images were grey
        return [(1, size_px, size_px), (3, size_px, size_px)], class_count
    shape = tuple(data_config.get("shape") or schema.input_shape)
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise ValueError(f"inputs of shape {list(shape)} are not images")
    return [shape], class_count
