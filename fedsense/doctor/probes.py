"""Usage: probes.py torch | opencv [CAMERA] | device DEVICE_FILE

Exercises a library or a device.toml, and prints a (key, value) pair after each step. `probe_runner` runs this script.
"""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

ProbeResults = Iterator[tuple[str, str]]
RESULT_PREFIX = "fedsense probe result:"  # distinguishes results from the libraries' output


def probe_torch() -> ProbeResults:
    """Import torch, then run a convolution, a matrix product and torchvision's NMS, on the GPU if there is one."""
    import torch

    yield "torch", torch.__version__
    yield "cuda", torch.version.cuda or ""
    # For an old driver or a build for other GPUs, torch only emits a warning.
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", UserWarning)
        gpu_name = torch.cuda.get_device_name() if torch.cuda.is_available() else ""
    yield "gpu", gpu_name
    warning_text = " ".join(str(warning.message) for warning in caught_warnings)
    yield "warning_text", " ".join(warning_text.split())

    # `is_available` is true even if the build has no kernels for the GPU. These two operations need cuDNN and cuBLAS.
    torch_device = "cuda" if gpu_name else "cpu"
    image = torch.ones(1, 1, 4, 4, device=torch_device)
    kernel = torch.ones(1, 1, 3, 3, device=torch_device)
    convolution = torch.nn.functional.conv2d(image, kernel)[0, 0]
    product = (convolution @ convolution).tolist()
    if product != [[162, 162], [162, 162]]:
        raise ArithmeticError(f"the matrix product is {product}; expected 162 in every element")
    yield "torch_device", torch_device

    import torchvision

    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]], device=torch_device)
    scores = torch.tensor([0.8, 0.9, 0.7], device=torch_device)
    selected_indices = torchvision.ops.nms(boxes, scores, 0.5).tolist()
    if selected_indices != [1, 2]:
        raise ArithmeticError(f"NMS selected boxes {selected_indices}; expected [1, 2]")
    yield "torchvision", torchvision.__version__


def probe_opencv(camera: str = "") -> ProbeResults:
    """Import OpenCV, then read one frame from `camera`, an index or a path, unless it is empty."""
    import cv2

    yield "opencv", cv2.__version__
    if not camera:
        return
    capture = cv2.VideoCapture(int(camera) if camera.isdecimal() else camera)
    if not capture.isOpened():
        raise OSError("OpenCV cannot open the video source")
    has_frame, frame = capture.read()
    capture.release()
    if not has_frame:
        raise OSError("the video source opens, but returns no frame")
    yield "frame_size", f"{frame.shape[1]}x{frame.shape[0]}"


def probe_device(device_file: str) -> ProbeResults:
    """Validate `device_file` with the client's code."""
    sys.path[0] = str(Path(__file__).parents[2])  # this script's directory would shadow a user's module, such as cli.py
    from client_app.device.diagnostics import check_device_file
    from strategies.errors import RunError

    try:
        yield from check_device_file(Path(device_file))
    except RunError as error:
        yield "validation_error", str(error)


_PROBES: dict[str, Callable[..., ProbeResults]] = {"torch": probe_torch, "opencv": probe_opencv, "device": probe_device}


def _print_result(key: str, value: str) -> None:
    print(RESULT_PREFIX, json.dumps([key, value]), flush=True)  # flushed, so that a later crash does not lose it


def main(probe_name: str, *arguments: str) -> None:
    """Run the probe, and print its results. An exception becomes the result `error`."""
    try:
        for key, value in _PROBES[probe_name](*arguments):
            _print_result(key, value)
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        _print_result("error", f"{type(error).__name__}: {first_line}")


if __name__ == "__main__":
    main(*sys.argv[1:])
