import json
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch

from client_app.device import camera_source
from strategies.errors import RunError
from tests.support.device_fixtures import IMAGE_SCHEMA, create_device, read_training_data, sense_round

TEACHERS_MODULE = """
def classify_brightness(frame, threshold=0):
    return ("a", 0.9) if frame.mean() >= threshold else ("b", 0.3)

class ColourTeacher:
    def __init__(self, task):
        self.class_names = task.class_names

    def __call__(self, frame):
        is_red = frame[..., 0].mean() > frame[..., 2].mean()
        return self.class_names[1] if is_red else self.class_names[0]

def return_invalid_confidence(frame):
    return "a", 90
"""
RED_BGR = (0, 0, 255)
BLUE_BGR = (255, 0, 0)
BRIGHTNESS_STEP = 6
BRIGHTNESS_RAMP = range(0, 40 * BRIGHTNESS_STEP, BRIGHTNESS_STEP)  # 40 frames, whose brightness encodes their index


@pytest.fixture(autouse=True)
def _write_teachers_module(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("teachers.py").write_text(TEACHERS_MODULE)
    yield
    sys.modules.pop("teachers", None)


def write_video(name, colours, codec="MJPG", rate_hz=30):
    writer = cv2.VideoWriter(name, cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), rate_hz, (64, 48))
    for colour in colours:
        writer.write(np.full((48, 64, 3), colour, np.uint8))
    writer.release()


def create_camera_device(
    camera='"v.avi"', teacher='{ _target_ = "teachers.classify_brightness" }', extra_keys=(), **options
):
    keys = [f"camera = {camera}", "frame_px = { 1 = [16, 12], 2 = [32, 24] }", f"teacher = {teacher}", *extra_keys]
    return create_device(f"{{ {', '.join(keys)} }}", **options)


def decode_stored_frames(device):
    with device.open_store() as store:
        samples = list(store.select_samples("run", range(100), 0, lambda *_: True))
    return [cv2.imdecode(np.frombuffer(sample.data, np.uint8), cv2.IMREAD_COLOR) for sample in samples]


def read_frame_indices(device):
    """Return the index in `BRIGHTNESS_RAMP` of each stored frame. Lossy codecs darken a frame by up to 3."""
    return [round((frame.mean() + 1.5) / BRIGHTNESS_STEP) for frame in decode_stored_frames(device)]


def read_frame_widths(device):
    return [frame.shape[1] for frame in decode_stored_frames(device)]


@pytest.mark.parametrize(("name", "codec"), [("v.avi", "MJPG"), ("v.mp4", "mp4v"), ("v.mkv", "FFV1")])
def test_video_is_read_once_at_each_rounds_rate_and_size(name, codec):
    write_video(name, BRIGHTNESS_RAMP, codec)
    device = create_camera_device(f'"{name}"')
    summaries = [
        sense_round(device, round_number, 4, IMAGE_SCHEMA, resolution=resolution)
        for round_number, resolution in [(1, 1), (1, 1), (2, 2), (3, 1)]
    ]
    assert read_frame_indices(device) == [0, 3, 6, 9, 12, 18, 24, 30, 36, 39]
    assert read_frame_widths(device) == [16] * 4 + [32] * 4 + [16] * 2
    assert [summary.sample_count for summary in summaries] == [4, 4, 4, 2]
    assert [summary.model_labelled_count for summary in summaries] == [4, 4, 4, 2]
    assert [summary.warnings for summary in summaries] == [[], [], [], [f"the video '{name}' has ended"]]
    assert sense_round(device, 1, 4, IMAGE_SCHEMA, run_id="later").sample_count == 0
    write_video(name, [9], codec)
    assert sense_round(device, 4, 4, IMAGE_SCHEMA).sample_count == 1


@pytest.mark.parametrize(("name", "codec"), [("v.mp4", "mp4v"), ("v.mjpeg", "MJPG"), ("v.ts", "mp4v")])
def test_each_frame_is_stored_once_at_a_rate_above_the_frame_rate(name, codec):
    write_video(name, BRIGHTNESS_RAMP, codec)
    device = create_camera_device(f'"{name}"', rate_hz="1000")
    for round_number in range(1, 8):
        sense_round(device, round_number, 7, IMAGE_SCHEMA)
    assert read_frame_indices(device) == list(range(40))


@pytest.mark.parametrize("has_timestamps", [True, False])
def test_each_frame_is_stored_once_if_seeks_overshoot_or_timestamps_are_missing(has_timestamps, monkeypatch):
    """OpenCV behaves so on H.264 with a variable frame rate, and without a container. It can write neither."""
    open_capture = cv2.VideoCapture

    class FaultyCapture:
        def __init__(self, name):
            self.capture = open_capture(name)

        def __getattr__(self, name):
            return getattr(self.capture, name)

        def set(self, key, value):
            return self.capture.set(key, value + 2500)

        def get(self, key):
            if key == cv2.CAP_PROP_POS_MSEC and not has_timestamps:
                return 0
            return self.capture.get(key)

    write_video("v.avi", BRIGHTNESS_RAMP, rate_hz=5)
    monkeypatch.setattr(cv2, "VideoCapture", FaultyCapture)
    device = create_camera_device()
    for round_number in range(1, 5):
        sense_round(device, round_number, 11, IMAGE_SCHEMA)
    assert read_frame_indices(device) == list(range(40))


def test_frames_below_min_confidence_are_dropped():
    write_video("v.avi", BRIGHTNESS_RAMP)
    teacher = '{ _target_ = "teachers.classify_brightness", threshold = 30 }'
    device = create_camera_device(teacher=teacher, extra_keys=["min_confidence = 0.5"])
    summary = sense_round(device, 1, 4, IMAGE_SCHEMA)
    assert summary.warnings == ["2 frames were below min_confidence, and were not stored"]
    assert read_frame_indices(device) == [6, 9]


def write_teacher_run(channel_count=3):
    """Write a run on images of 2 px, whose first class, `b`, is the red one."""
    Path("run").mkdir()
    config = {
        "data": {"_target_": "learning.image_folders.image_folders", "root": "/only/on/the/server", "size_px": 2},
        "model": {"_target_": "learning.models.mlp", "hidden": []},
    }
    Path("run/config.yaml").write_text(json.dumps(config))
    Path("run/summary.json").write_text(json.dumps({"class_names": ["b", "a"]}))
    state = {"1.weight": torch.eye(3)[[0, 2], :channel_count].repeat_interleave(4, 1), "1.bias": torch.zeros(2)}
    safetensors.torch.save_file(state, "run/model.safetensors")


@pytest.mark.parametrize("teacher", ['"run"', '{ _target_ = "teachers.ColourTeacher" }'])
def test_teacher_gets_rgb_frames_and_labels_by_class_name(teacher):
    write_teacher_run()
    write_video("v.avi", [RED_BGR, BLUE_BGR, RED_BGR])
    device = create_camera_device(teacher=teacher, rate_hz="30")
    sense_round(device, 1, 3, IMAGE_SCHEMA)
    inputs, labels = read_training_data(device, schema=IMAGE_SCHEMA)
    assert inputs.mean((2, 3)).argmax(1).tolist() == [0, 2, 0]
    assert labels == [1, 0, 1]


@pytest.mark.parametrize(
    ("teacher", "corrupt_file", "expected_message"),
    [
        ('"nowhere"', None, "has no model.safetensors"),
        ('"run"', "model.safetensors", "is damaged"),
        ('"run"', "config.yaml", "is damaged"),
        ('"run"', None, "do not fit its model"),
        ('{ _target_ = "teachers.absent" }', None, "cannot be loaded"),
        ('{ _target_ = "teachers.return_invalid_confidence" }', None, "confidence is 90"),
    ],
)
def test_invalid_teacher_is_reported_with_its_key(teacher, corrupt_file, expected_message):
    write_teacher_run(channel_count=2)
    write_video("v.avi", [RED_BGR])
    if corrupt_file:
        Path("run", corrupt_file).write_text("text")
    with pytest.raises(RunError, match=rf"sensors\.s\.source.*{expected_message}"):
        sense_round(create_camera_device(teacher=teacher), 1, 1, IMAGE_SCHEMA)


def test_invalid_video_file_is_an_error():
    Path("v.avi").write_text("text")
    with pytest.raises(RunError, match=r"sensors\.s\.source\.camera: OpenCV cannot open the video source"):
        sense_round(create_camera_device(), 1, 1, IMAGE_SCHEMA)


def test_size_and_rate_are_enforced_if_a_live_camera_ignores_its_settings(monkeypatch):
    write_video("v.avi", BRIGHTNESS_RAMP[:30])
    video = cv2.VideoCapture("v.avi")
    settings = {}
    fake_camera = SimpleNamespace(
        set=settings.__setitem__,
        **{name: getattr(video, name) for name in ("get", "grab", "retrieve", "isOpened", "release")},
    )
    monkeypatch.setattr(cv2, "VideoCapture", {3: fake_camera}.get)
    monkeypatch.setattr(camera_source, "monotonic", lambda: video.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    device = create_camera_device("3", extra_keys=["warm_up_s = 0.25"])
    summary = sense_round(device, 1, 9, IMAGE_SCHEMA, resolution=2)
    assert settings == {cv2.CAP_PROP_FRAME_WIDTH: 32, cv2.CAP_PROP_FRAME_HEIGHT: 24, cv2.CAP_PROP_FPS: 5}
    assert read_frame_indices(device) == [8, 14, 20, 26]
    assert read_frame_widths(device) == [32] * 4
    assert summary.warnings == [
        "the camera returns 64x48, which is resized to 32x24",
        "the camera stopped returning frames",
    ]
