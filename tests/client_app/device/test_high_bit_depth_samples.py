"""16-bit and float images on real devices."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch

from learning.data.dataset import Dataset, LabelledSamples
from learning.image_folders import image_folders
from learning.images.pixel_range import PixelRange
from strategies.errors import RunError
from strategies.protocol.node_capabilities import InputSchema
from tests.support.device_fixtures import create_device, read_training_data, sense_round, write_inbox_file
from tests.support.thermal_images import convert_to_celsius, make_thermal_image

BYTE_SCHEMA = InputSchema(input_shape=(1, 8, 8), class_names=("a", "b"), has_8_bit_images=True)
THERMAL_SCHEMA = InputSchema(input_shape=(1, 8, 8), class_names=("a", "b"), pixel_range=PixelRange(low=7700, high=7900))
CUSTOM_TEACHER = '{ _target_ = "thermal_teacher.classify" }'


@pytest.mark.parametrize(("convert", "suffix"), [(np.copy, ".png"), (convert_to_celsius, ".tif")])
def test_image_files_give_the_same_inputs_as_on_the_server(convert, suffix):
    for index in range(4):
        counts = make_thermal_image(index)
        counts[0, 0] = 60000
        write_inbox_file(f"{'ab'[index // 2]}/{index}{suffix}", convert(counts))
    for split in ("train", "test"):
        shutil.copytree("inbox", f"server/{split}")
    dataset = image_folders(Path("server"), size_px=8)
    schema = InputSchema.model_validate_json(InputSchema.from_dataset(dataset).model_dump_json())
    assert sense_round(create_device(), 1, 4, schema).warnings == []
    inputs, _ = read_training_data(create_device(), schema=schema)
    np.testing.assert_allclose(inputs, dataset.train.get_inputs(slice(None)), atol=1e-6, strict=True)
    assert np.ptp(inputs) > 0.7


def test_array_is_scaled_and_its_hot_pixel_clipped():
    counts = np.full((8, 8), 7750, np.uint16)
    counts[0, 0] = 60000
    write_inbox_file("a/1.npy", counts)
    sense_round(create_device(), 1, 1, THERMAL_SCHEMA)
    assert read_training_data(create_device(), schema=THERMAL_SCHEMA)[0][0, 0, 0, :2].tolist() == [1, 0.25]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_time_series_are_scaled_by_channel(dtype):
    samples = LabelledSamples(np.zeros((2, 2, 2), np.float32), np.arange(2))
    schema = InputSchema.from_dataset(Dataset(samples, samples, ("a", "b"), offset=(10, 100), scale=(1, 50)))
    write_inbox_file("a/1.npy", np.array([[11, 12], [150, 250]], dtype))
    sense_round(create_device(), 1, 1, schema)
    assert read_training_data(create_device(), schema=schema)[0].tolist() == [[[1, 2], [1, 3]]]


@pytest.mark.parametrize(
    ("name", "value", "schema", "cause"),
    [
        ("1.png", np.uint16(7800), BYTE_SCHEMA, "the pixels are uint16, but the model has no pixel range"),
        ("1.tif", np.float32(21), BYTE_SCHEMA, "the pixels are float32, but the model has no pixel range"),
        ("1.npy", np.uint16(7800), BYTE_SCHEMA, "the uint16 values are outside 0 to 1"),
        ("1.png", np.uint8(100), THERMAL_SCHEMA, "the pixels are 8-bit, but the model takes raw values from 7700"),
        ("1.npy", np.uint8(100), THERMAL_SCHEMA, "the pixels are 8-bit"),
        ("1.tif", np.float32(21), THERMAL_SCHEMA, "almost all pixel values are outside"),
    ],
)
def test_sample_on_another_scale_is_stored_but_not_trained_on(name, value, schema, cause):
    write_inbox_file(f"a/{name}", np.full((8, 8), value))
    write_inbox_file("b/2.png", np.full((8, 8), np.uint16(7800) if schema.pixel_range else np.uint8(100)))
    result = sense_round(create_device(), 1, 2, schema)
    (warning,) = result.warnings
    assert warning.startswith(f"1 samples are stored, but excluded from training: {cause}")
    assert result.sample_count == 2
    assert read_training_data(create_device(), schema=schema)[1] == [1]


@pytest.fixture
def thermal_video(monkeypatch):
    """Write a 16-bit video of three frames, and a teacher that takes bright frames for class b."""
    options = [cv2.VIDEOWRITER_PROP_DEPTH, cv2.CV_16U, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
    writer = cv2.VideoWriter("v.mkv", cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"FFV1"), 10, (64, 48), options)
    for count in (7750, 7850, 7800):
        writer.write(np.full((48, 64), count, np.uint16))
    writer.release()
    Path("thermal_teacher.py").write_text("def classify(frame):\n    return 'b' if frame[0, 0, 2] > 150 else 'a'\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("thermal_teacher", None)


def create_camera_device(teacher=CUSTOM_TEACHER, camera='"v.mkv"'):
    sizes = "{ 1 = [16, 12], 2 = [32, 24] }"
    return create_device(f"{{ camera = {camera}, frame_px = {sizes}, teacher = {teacher}, warm_up_s = 0 }}")


def write_teacher_run():
    """Write a run with the range 7000 to 8000, whose model takes values above 7775 for class b."""
    Path("run").mkdir()
    config = {
        "data": {"_target_": "learning.image_folders.image_folders", "size_px": 1},
        "model": {"_target_": "learning.models.mlp", "hidden": []},
    }
    Path("run/config.yaml").write_text(json.dumps(config))
    Path("run/summary.json").write_text(json.dumps({"class_names": ["a", "b"], "offset": [7000], "scale": [1000]}))
    state = {"1.weight": torch.tensor([[0.0], [1.0]]), "1.bias": torch.tensor([0.775, 0])}
    safetensors.torch.save_file(state, "run/model.safetensors")


@pytest.mark.usefixtures("thermal_video")
@pytest.mark.parametrize(("teacher", "expected_labels"), [(CUSTOM_TEACHER, [0, 1, 0]), ('"run"', [0, 1, 1])])
def test_16_bit_video_keeps_its_values_and_each_teacher_its_range(teacher, expected_labels):
    write_teacher_run()
    device = create_camera_device(teacher)
    sense_round(device, 1, 2, THERMAL_SCHEMA)
    sense_round(device, 2, 2, THERMAL_SCHEMA)
    inputs, labels = read_training_data(device, schema=THERMAL_SCHEMA)
    assert inputs[:, 0, 0, 0].tolist() == pytest.approx([0.25, 0.75, 0.5])
    assert labels == expected_labels


@pytest.mark.usefixtures("thermal_video")
@pytest.mark.parametrize(
    ("teacher", "cause"),
    [(CUSTOM_TEACHER, "camera: the pixels are uint16"), ('"run"', "cannot label this run's frames")],
)
def test_16_bit_camera_or_teacher_is_rejected_in_an_8_bit_run(teacher, cause):
    write_teacher_run()
    with pytest.raises(RunError, match=cause):
        sense_round(create_camera_device(teacher), 1, 2, BYTE_SCHEMA)


@pytest.mark.usefixtures("thermal_video")
def test_live_camera_is_set_to_16_bits_and_rejected_without_them(monkeypatch):
    settings = {}
    camera = SimpleNamespace(
        set=settings.__setitem__,
        get=lambda _: 0,
        grab=lambda: True,
        retrieve=lambda: (True, np.zeros((12, 16, 3), np.uint8)),
        isOpened=lambda: True,
        release=lambda: None,
    )
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: camera)
    with pytest.raises(RunError, match="camera: the pixels are 8-bit"):
        sense_round(create_camera_device(camera="3"), 1, 1, THERMAL_SCHEMA)
    assert settings[cv2.CAP_PROP_FOURCC] == int.from_bytes(b"Y16 ", "little")
