"""A source that reads frames from a camera or a video through OpenCV, and labels them with a teacher model."""

import hashlib
import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from time import gmtime, monotonic, strftime

import cv2
import numpy as np

from client_app.device.sample_store import IMAGE_KIND, Sample
from client_app.device.source import Instruction, Notebook
from client_app.device.source_config import CameraSourceConfig
from client_app.device.teacher import Teacher, label_frame
from learning.images.image_files import RawPixels
from learning.images.pixel_checks import PixelRangeError, PixelSummary, check_pixels, find_range_mismatch
from learning.images.pixel_range import PixelRange
from strategies.errors import RunError

_STREAM_TIMEOUT_MS = 10_000
_VIDEO_HASH_BYTES = 2**20  # a video is identified by its start, so a moved one resumes and a replaced one restarts
_TIMESTAMP_TOLERANCE_MS = 1.0  # containers round their timestamps to milliseconds
# Pixel formats of grey with 9 to 16 bits: FFmpeg's tags in both byte orders, and those of V4L2.
_HIGH_BIT_DEPTH_FORMAT = re.compile(rb"Y1\x00[\x09-\x10]|[\x09-\x10]\x001Y|Y1[0246].", re.DOTALL)
_Y16_FOURCC = cv2.VideoWriter.fourcc(*"Y16 ")


class CameraSource:
    """Grabs the requested number of frames, and yields those that the teacher labels with at least `min_confidence`.

    OpenCV cannot set a camera's power, so `instruction.power_w` does not apply.
    """

    def __init__(
        self, config_key: str, config: CameraSourceConfig, teacher: Teacher, pixel_range: PixelRange | None
    ) -> None:
        self._camera_key = f"{config_key}.camera"
        self._config = config
        self._teacher = teacher
        self._pixel_range = pixel_range

    def sense(self, instruction: Instruction, notebook: Notebook) -> Iterator[Sample]:
        camera = self._config.camera
        size_px = self._config.frame_px[instruction.resolution]
        capture = _open_capture(camera)
        try:
            if not capture.isOpened():  # the message omits the value, since a URL may contain a password
                raise RunError(
                    f"{self._camera_key}: OpenCV cannot open the video source; run `fedsense doctor` on the node"
                )
            if isinstance(camera, Path) and camera.is_file():
                frame_names = _grab_video_frames(capture, camera, instruction.rate_hz, notebook)
            else:
                frame_names = self._grab_live_frames(capture, size_px, instruction.rate_hz, notebook)
            yield from self._label_frames(capture, islice(frame_names, instruction.samples), size_px, notebook)
        finally:
            capture.release()

    def _label_frames(
        self, capture: cv2.VideoCapture, frame_names: Iterator[str], size_px: tuple[int, int], notebook: Notebook
    ) -> Iterator[Sample]:
        """Decode, resize and label frames. Each step of `frame_names` grabs the next frame from `capture`."""
        low_confidence_count = 0
        for name in frame_names:
            frame = self._retrieve_frame(capture)
            if frame is None:
                notebook.notice("a frame was damaged")
                continue
            frame = cv2.resize(frame, size_px, interpolation=cv2.INTER_AREA)
            try:
                check_pixels(frame, self._pixel_range, "a frame was not stored")
                label, confidence = label_frame(self._teacher, frame, self._pixel_range)
            except PixelRangeError as error:
                notebook.notice(str(error))
                continue
            if confidence >= self._config.min_confidence:
                _, encoded = cv2.imencode(".jpg" if frame.dtype == np.uint8 else ".png", frame)
                yield Sample(encoded.tobytes(), label, IMAGE_KIND, name, model_labelled=True)
            else:
                low_confidence_count += 1
        if low_confidence_count:
            notebook.notice(f"{low_confidence_count} frames were below min_confidence, and were not stored")

    def _retrieve_frame(self, capture: cv2.VideoCapture) -> RawPixels | None:
        """Decode the grabbed frame at the camera's bit depth, which must suit the run. Return None if it is damaged."""
        has_high_bit_depth = _has_high_bit_depth(capture)
        if has_high_bit_depth:
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)  # or OpenCV keeps only the upper 8 bits
        is_decoded, frame = capture.retrieve()
        if not is_decoded:
            return None
        if has_high_bit_depth and frame.dtype != np.uint16:
            raise RunError(f"{self._camera_key}: OpenCV reduces its pixel format to 8 bits; use gray16le or Y16")
        mismatch = find_range_mismatch(PixelSummary(frame.dtype.name), self._pixel_range)
        if mismatch:
            raise RunError(f"{self._camera_key}: {mismatch}")
        return frame

    def _grab_live_frames(
        self, capture: cv2.VideoCapture, size_px: tuple[int, int], rate_hz: float, notebook: Notebook
    ) -> Iterator[str]:
        """Grab frames at `rate_hz`, and yield the UTC time of each.

        A driver selects its nearest supported mode, so the rate is also enforced here, by skipping frames.
        """
        self._configure_camera(capture, size_px, rate_hz, notebook)
        if not capture.grab():
            raise RunError(f"{self._camera_key}: the video source opens, but returns no frame")
        due_s = monotonic() + self._config.warm_up_s
        while capture.grab():
            now_s = monotonic()
            if now_s >= due_s:
                due_s = max(due_s + 1 / rate_hz, now_s)
                yield strftime("%Y-%m-%dT%H:%M:%SZ", gmtime())
        notebook.notice("the camera stopped returning frames")

    def _configure_camera(
        self, capture: cv2.VideoCapture, size_px: tuple[int, int], rate_hz: float, notebook: Notebook
    ) -> None:
        if find_range_mismatch(PixelSummary("uint8"), self._pixel_range):  # thermal cameras default to 8 bits
            capture.set(cv2.CAP_PROP_FOURCC, _Y16_FOURCC)
        width_px, height_px = size_px
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, width_px)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height_px)
        capture.set(cv2.CAP_PROP_FPS, rate_hz)
        actual_width_px = round(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
        actual_height_px = round(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        if (actual_width_px, actual_height_px) != size_px:
            notebook.notice(
                f"the camera returns {actual_width_px}x{actual_height_px}, which is resized to {width_px}x{height_px}"
            )


def _has_high_bit_depth(capture: cv2.VideoCapture) -> bool:
    """Return whether the frames are grey with more than 8 bits."""
    codes = (int(capture.get(key)) % 2**32 for key in (cv2.CAP_PROP_CODEC_PIXEL_FORMAT, cv2.CAP_PROP_FOURCC))
    return any(_HIGH_BIT_DEPTH_FORMAT.fullmatch(code.to_bytes(4, "little")) for code in codes)


def _open_capture(camera: int | Path | str) -> cv2.VideoCapture:
    if isinstance(camera, int):
        return cv2.VideoCapture(camera)
    if isinstance(camera, Path):
        return cv2.VideoCapture(str(camera))
    timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _STREAM_TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, _STREAM_TIMEOUT_MS]
    return cv2.VideoCapture(camera, cv2.CAP_FFMPEG, timeouts)


def _grab_video_frames(capture: cv2.VideoCapture, video: Path, rate_hz: float, notebook: Notebook) -> Iterator[str]:
    """Grab frames at `rate_hz` from where the previous round stopped, and yield the timestamp of each.

    The position is a timestamp, since OpenCV's frame indices are only estimates if the frame rate varies. It is stored
    in the mark "video SHA256", as the times in ms of the last frame taken and of the next one due.
    """
    with video.open("rb") as stream:
        key = f"video {hashlib.sha256(stream.read(_VIDEO_HASH_BYTES)).hexdigest()}"
    last_ms, due_ms = map(float, (notebook.marked(key) or "-inf 0").split())
    position_ms = _seek_video(capture, video, last_ms)
    frame_interval_ms = 1000 / max(capture.get(cv2.CAP_PROP_FPS), 1)
    while capture.grab():
        timestamp_ms = capture.get(cv2.CAP_PROP_POS_MSEC)
        if timestamp_ms > position_ms:
            position_ms = timestamp_ms
        else:  # H.264 without a container has no timestamps
            position_ms += frame_interval_ms
        if position_ms > last_ms and position_ms >= due_ms - _TIMESTAMP_TOLERANCE_MS:
            last_ms = position_ms
            due_ms = max(due_ms + 1000 / rate_hz, position_ms)
            notebook.mark(key, f"{last_ms} {due_ms}")
            yield f"{position_ms / 1000:.3f} s"
    notebook.notice(f"the video {video.name!r} has ended")


def _seek_video(capture: cv2.VideoCapture, video: Path, target_ms: float) -> float:
    """Seek to a frame at or before `target_ms`. Return its timestamp, or −∞ for the start of the video.

    A seek may overshoot by seconds, so it is retried with a growing margin.
    """
    margin_ms = 1000
    while margin_ms < target_ms and capture.get(cv2.CAP_PROP_FRAME_COUNT) > 0:  # a raw stream has no index for seeking
        capture.set(cv2.CAP_PROP_POS_MSEC, target_ms - margin_ms)
        if capture.grab():
            position_ms = capture.get(cv2.CAP_PROP_POS_MSEC)
            if 0 < position_ms <= target_ms:
                return position_ms
        margin_ms *= 2
    capture.open(str(video))
    return -math.inf
