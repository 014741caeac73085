"""Builds a YOLO11 detector from random weights or from a checkpoint, and exports it."""

import io
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args

import torch
import ultralytics
from pydantic import validate_call
from ultralytics.nn.tasks import DetectionModel, torch_safe_load, yaml_model_load

from learning.images.pixel_range import PixelRange

# Other packages may not import Ultralytics, so they take `DetectionModel` from here.
__all__ = [
    "DetectionModel",
    "build_from_architecture",
    "export_checkpoint",
    "get_architecture",
    "get_architecture_name",
    "get_pixel_range",
    "normalise_class_name",
    "read_checkpoint",
    "yolo11",
]

ModelSize = Literal["n", "s", "m", "l", "x"]

_ARCHITECTURE_DIRECTORY = Path(ultralytics.__file__).parent / "cfg" / "models" / "11"


@validate_call
def yolo11(classes: Sequence[str], size: ModelSize, checkpoint: Path | None = None) -> DetectionModel:
    """Build a YOLO11 detector.

    Args:
        classes: Class names, in the order of their IDs.
        size: Ignored if `checkpoint` is given, which determines the size.
        checkpoint: An Ultralytics .pt file with initial weights. Classes with matching names keep their output weights.
    """
    if checkpoint is None:
        model = _build_random_detector(size, len(classes))
    else:
        model = _build_pretrained_detector(checkpoint, classes)
    model.names = dict(enumerate(classes))
    return model


def get_architecture(model: DetectionModel) -> dict[str, Any]:
    """Return the plain values from which `build_from_architecture` builds the same network on another machine."""
    return dict(model.yaml) | {"yaml_file": f"{get_architecture_name(model)}.yaml"}  # without the local directory


def get_architecture_name(model: DetectionModel) -> str:
    """Return a name such as "yolo11n"."""
    return Path(model.yaml.get("yaml_file", type(model).__name__)).stem


def build_from_architecture(architecture: Mapping[str, Any], class_names: Sequence[str]) -> DetectionModel:
    """Build a detector with random weights.

    Ultralytics evaluates parts of `architecture` as code, so it must come from `get_architecture` of a trusted model.
    """
    model = DetectionModel(deepcopy(dict(architecture)), verbose=False)
    model.names = dict(enumerate(class_names))
    return model


def normalise_class_name(name: str) -> str:
    """Return the form in which class names are compared between datasets and checkpoints."""
    return str(name).strip().lower()


def read_checkpoint(file: Path) -> tuple[DetectionModel, int | None]:
    """Return the detector in an Ultralytics .pt file, and its training image size in pixels if the file records it.

    No code in the file is executed.
    """
    if not file.is_file():
        raise FileNotFoundError(f"there is no checkpoint {file}; nothing is downloaded")
    with TemporaryDirectory() as temp_directory:
        # Ultralytics alters some paths, such as those with an apostrophe, and then tries to download them.
        link = Path(temp_directory, "checkpoint.pt")
        link.symlink_to(file.resolve())
        try:
            content, _ = torch_safe_load(link, safe_only=True)
        except Exception as error:  # unpickling arbitrary bytes can raise any exception
            raise ValueError(f"{file} is damaged, or not an Ultralytics .pt checkpoint") from error

    model = content.get("ema") or content.get("model")
    if not _is_yolo11_detector(model):
        raise ValueError(f"{file} contains no YOLO11 detector; other tasks and architectures are not supported")
    if model.is_fused():
        raise ValueError(f"{file} is fused for inference, and cannot be trained")
    size_px = (content.get("train_args") or {}).get("imgsz")
    if not isinstance(size_px, int):
        size_px = None
    return model.float(), size_px


def get_pixel_range(model: DetectionModel) -> PixelRange | None:
    """Return the range of the 16-bit or float images that the model was trained on, or None if it has none."""
    values = getattr(model, "pixel_range", None)
    return None if values is None else PixelRange.model_validate(values)


def export_checkpoint(model: DetectionModel, image_size: int, pixel_range: PixelRange | None = None) -> bytes:
    """Return a float32 checkpoint that `YOLO(path)` loads.

    Args:
        image_size: Default image size for prediction, in pixels.
        pixel_range: Range of the training images, stored as `YOLO(path).model.pixel_range`.
    """
    model_copy = deepcopy(model).eval()
    _set_pixel_range(model_copy, pixel_range)
    model_copy.yaml = get_architecture(model)
    model_copy.pt_path = None
    train_args = {"task": "detect", "imgsz": image_size}
    buffer = io.BytesIO()
    torch.save({"model": model_copy, "train_args": train_args, "version": ultralytics.__version__}, buffer)
    return buffer.getvalue()


def _build_random_detector(size: ModelSize, class_count: int) -> DetectionModel:
    architecture = yaml_model_load(_ARCHITECTURE_DIRECTORY / f"yolo11{size}.yaml")
    return DetectionModel(architecture | {"nc": class_count}, verbose=False)


def _build_pretrained_detector(checkpoint: Path, class_names: Sequence[str]) -> DetectionModel:
    pretrained, _ = read_checkpoint(checkpoint)
    # The checkpoint's own architecture is not used, since Ultralytics would evaluate parts of it as code.
    model = _build_random_detector(pretrained.yaml["scale"], len(class_names))
    if _get_class_independent_shapes(pretrained) != _get_class_independent_shapes(model):
        raise ValueError(f"{checkpoint} contains no YOLO11 detector; other architectures are not supported")
    # `load` matches classes by name, but ignores numeric names unless they have a prefix.
    pretrained.names = {index: f"class {normalise_class_name(name)}" for index, name in pretrained.names.items()}
    model.names = {index: f"class {normalise_class_name(name)}" for index, name in enumerate(class_names)}
    model.load(pretrained, verbose=False)
    _set_pixel_range(model, get_pixel_range(pretrained))
    return model


def _is_yolo11_detector(model: Any) -> bool:
    return (
        type(model) is DetectionModel
        and model.yaml.get("scale") in get_args(ModelSize)
        and "activation" not in model.yaml
    )


def _get_class_independent_shapes(model: DetectionModel) -> dict[str, torch.Size | None]:
    """Return the shape of each tensor, or None for those of the classification head, which vary with the classes."""
    head_prefix = f"model.{len(model.model) - 1}.cv3."
    return {name: None if name.startswith(head_prefix) else tensor.shape for name, tensor in model.state_dict().items()}


def _set_pixel_range(model: DetectionModel, pixel_range: PixelRange | None) -> None:
    """Store the range as plain values, so that the checkpoint loads without fedsense."""
    model.pixel_range = pixel_range.model_dump() if pixel_range else None
