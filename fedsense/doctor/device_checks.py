"""Checks of OpenCV, the cameras and the node's device.toml."""

from collections.abc import Iterator
from pathlib import Path

from fedsense.doctor.check_result import CheckResult
from fedsense.doctor.host_checks import check_disk
from fedsense.doctor.probe_runner import run_probe

CAMERA_TIMEOUT_S = 30.0
DEVICE_TIMEOUT_S = 120.0
_OPENCV_FIX = (
    "Uninstall every opencv-* package, then `pip install opencv-python-headless`, which needs no display libraries."
)
_VIDEO_DEVICE_FIX = (
    "Check the cable, that this user is in the group video, and that no other program has the camera open. "
    "For a Jetson's CSI camera see docs/jetson.md."
)
_VIDEO_FILE_FIX = "Check that the file is readable and complete, or convert it to H.264 in MP4."


def parse_camera(text: str) -> str:
    """Return `--camera` as an index or an absolute path, which OpenCV cannot interpret as a URL."""
    if text.isdecimal():
        return text
    if not _is_video_device(text) and not Path(text).is_file():  # an unplugged camera is a failed check, not bad input
        raise ValueError(f"--camera {text}: neither a camera's index nor a file")
    return str(Path(text).absolute())


def check_camera(camera: str | None) -> Iterator[CheckResult]:
    """Yield the results of importing OpenCV and of reading one frame from `camera`, an index or a path."""
    probe_results = run_probe("opencv", camera or "", timeout_s=CAMERA_TIMEOUT_S)
    if "opencv" not in probe_results:
        yield CheckResult("OpenCV", "FAILED", f"cannot be imported: {probe_results['error']}", _OPENCV_FIX)
        yield CheckResult("camera", "skipped", "requires OpenCV")
        return
    yield CheckResult("OpenCV", "ok", probe_results["opencv"])

    video_devices = ", ".join(sorted(map(str, Path("/dev").glob("video*")))) or "none"
    if camera is None:
        yield CheckResult("camera", "skipped", f"name one with --camera; video devices here: {video_devices}")
    elif "frame_size" in probe_results:
        yield CheckResult("camera", "ok", f"{camera} returned a frame of {probe_results['frame_size']}")
    elif _is_video_device(camera):
        detail = f"{camera}: {probe_results['error']}; video devices here: {video_devices}"
        yield CheckResult("camera", "FAILED", detail, _VIDEO_DEVICE_FIX)
    else:
        yield CheckResult("camera", "FAILED", f"{camera}: {probe_results['error']}", _VIDEO_FILE_FIX)


def check_device(node_directory: Path) -> Iterator[CheckResult]:
    """Check the node's device.toml, if it has one, and the data disk and cameras that it refers to."""
    device_file = node_directory / "device.toml"
    if not device_file.exists():
        yield CheckResult("device", "skipped", "there is no device.toml, so this node hosts simulated devices")
        return
    probe_results = run_probe("device", str(device_file), timeout_s=DEVICE_TIMEOUT_S)
    if "validation_error" in probe_results:
        fix = "Correct that key or what it names. examples/device.toml explains each key."
        yield CheckResult("device", "FAILED", probe_results["validation_error"].replace("\n", "; "), fix)
        return
    if "device" not in probe_results:
        fix = "Run the doctor of the installation that start.sh uses, with all of its dependencies."
        yield CheckResult("device", "FAILED", f"{device_file} cannot be checked: {probe_results['error']}", fix)
        return
    yield CheckResult("device", "ok", probe_results["device"])

    data_directory = Path(probe_results["data"])
    if data_directory.stat().st_dev != node_directory.stat().st_dev:
        yield check_disk(data_directory)
    cameras = [value for key, value in probe_results.items() if key.startswith("camera ")]
    for camera in dict.fromkeys(cameras):
        yield from (result for result in check_camera(camera) if result.name == "camera")


def _is_video_device(camera: str) -> bool:
    return camera.isdecimal() or camera.startswith(("/dev/video", "/dev/v4l/"))
