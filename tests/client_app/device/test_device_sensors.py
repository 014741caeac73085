"""Sensing on a real device: its limits, the selection and preprocessing of its samples, and users' sources."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from client_app.device.sample_store import SensingSummary
from client_app.device.sensing_client import open_sensors
from learning import weights
from learning.arrays import arrays
from learning.image_folders import image_folders
from learning.models import mlp
from learning.training.local_training import LocalTrainer, TrainSettings
from strategies.errors import RunError
from strategies.protocol.node_capabilities import InputSchema
from tests.support.device_fixtures import (
    VECTOR_SCHEMA,
    create_device,
    read_fill_values,
    read_training_data,
    sense_round,
    write_inbox_file,
)

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "examples"


def write_vectors(count):
    for index in range(count):
        write_inbox_file(f"a/{index:03}.npy", index)


@pytest.mark.parametrize(
    ("choice_fields", "expected_message"),
    [
        ({"samples": 1001}, "samples is 1001.*max_samples=1000"),
        ({"power_w": 4.5}, "power_w is 4.5.*max_power_w=4"),
        ({"resolution": 3}, "resolution is 3.*resolutions="),
        ({"modality": "radar"}, "modality is radar.*sensors="),
        ({"modality": None}, "modality is None, but .* is a real device"),
    ],
)
def test_instruction_beyond_the_limits_is_rejected_before_sensing(choice_fields, expected_message):
    write_vectors(1)
    with pytest.raises(RunError, match=expected_message):
        sense_round(create_device(), 1, **{"samples": 1} | choice_fields)
    assert sense_round(create_device(), 1, 1000, power_w=4).sample_count == 1


def test_rounds_are_sensed_once_summed_if_unreported_and_selected_up_to_the_current_one():
    device = create_device()
    write_vectors(6)
    expected = SensingSummary(2, 2 * 2 / 10, is_energy_measured=False, model_labelled_count=0, warnings=[])
    assert sense_round(device, 1, 2) == expected
    assert sense_round(device, 1, 3) == expected
    sense_round(device, 2, 0, modality=None)
    total = sense_round(device, 3, 9, resolution=2, first_round=1)
    assert total.sample_count == 6
    assert total.energy_j == pytest.approx(2 * 2 / 10 + 2 * 4 / 5)
    assert read_fill_values(device, round_number=2) == [0, 1]


def test_later_run_gets_the_first_earlier_samples_with_its_own_class_ids():
    device = create_device()
    schema = InputSchema(input_shape=(3,), class_names=("b", "a"))
    write_vectors(5)
    sense_round(device, 1, 3)
    sense_round(device, 1, 2, schema, run_id="later")
    assert read_fill_values(device, run_id="later", max_earlier_samples=2) == [0, 1, 3, 4]
    assert read_training_data(device, schema=schema, run_id="later")[1] == [1, 1]


def test_samples_that_do_not_match_the_schema_are_stored_and_reported_once_per_run():
    device = create_device()
    write_inbox_file("a/1.npy", 1)
    write_inbox_file("c/2.npy", 2)
    write_inbox_file("a/3.npy", np.full(4, 3))
    prefix = "1 samples are stored, but excluded from training: "
    assert set(sense_round(device, 1, 5).warnings) == {
        f"{prefix}the run has no class 'c'",
        f"{prefix}an array 4 is not an input of shape [3]",
    }
    assert sense_round(device, 2, 5).warnings == []
    assert read_fill_values(device) == [1]

    later_schema = InputSchema(input_shape=(3,), class_names=("a", "c"))
    assert len(sense_round(device, 4, 0, later_schema, run_id="later").warnings) == 1
    assert sense_round(device, 5, 0, later_schema, run_id="later").warnings == []
    assert read_fill_values(device, schema=later_schema, run_id="later", max_earlier_samples=3) == [1, 2]


@pytest.mark.parametrize("channel_count", [1, 3])
def test_images_give_the_same_inputs_and_labels_as_on_the_server(channel_count):
    rng = np.random.default_rng(0)
    for index, label in enumerate(["02"] * 4 + ["10"] * 4):
        write_inbox_file(f"{label}/{index}.png", rng.integers(256, size=(21, 30, channel_count), dtype=np.uint8))
    for split in ("train", "test"):
        shutil.copytree("inbox", f"server/{split}")
    dataset = image_folders(Path("server"), size_px=8)
    schema = InputSchema(input_shape=dataset.train.shape, class_names=dataset.class_names)
    sense_round(create_device(), 1, 8, schema)
    inputs, labels = read_training_data(create_device(), schema=schema)
    np.testing.assert_array_equal(inputs, dataset.train.get_inputs(slice(None)), strict=True)
    assert labels == dataset.train.labels.tolist()


@pytest.mark.parametrize(("shape", "dtype"), [((3,), "f8"), ((3,), "u1"), ((1, 2, 2), "i8"), ((1, 2, 2), "u1")])
def test_arrays_are_scaled_as_on_the_server(shape, dtype):
    values = np.random.default_rng(0).integers(200, size=(6, *shape)).astype(dtype)
    labels = list("aaabbb")
    np.savez("server.npz", x=values, y=labels, x_test=values, y_test=labels)
    dataset = arrays(Path("server.npz"))
    for index, label in enumerate(labels):
        write_inbox_file(f"{label}/{index}.npy", values[index])
    schema = InputSchema(input_shape=shape, class_names=dataset.class_names, offset=dataset.offset, scale=dataset.scale)
    sense_round(create_device(), 1, 6, schema)
    inputs, _ = read_training_data(create_device(), schema=schema)
    np.testing.assert_array_equal(inputs, dataset.train.get_inputs(slice(None)), strict=True)


def test_image_array_may_be_channels_first_channels_last_or_flat():
    schema = InputSchema(input_shape=(3, 2, 4), class_names=("a",))
    planes = np.arange(24, dtype=np.uint8).reshape(3, 2, 4)
    for index, array in enumerate([planes, planes.transpose(1, 2, 0), planes.ravel(), planes / 255]):
        write_inbox_file(f"a/{index}.npy", array)
    write_inbox_file("a/transposed.npy", planes.transpose(0, 2, 1))
    sense_round(create_device(), 1, 9, schema)
    inputs, _ = read_training_data(create_device(), schema=schema)
    np.testing.assert_allclose(inputs, [planes / 255] * 4, rtol=1e-6)


def test_full_store_keeps_its_samples_and_a_larger_limit_admits_the_rest():
    schema = InputSchema(input_shape=(10_000,), class_names=("a",))
    for index in range(6):
        write_inbox_file(f"a/{index}.npy", np.full(10_000, index))  # 80 kB
    device = create_device(top_level_keys='store_limit_mib = 0.2\npower_monitor = "off"')
    assert sense_round(device, 1, 6, schema).sample_count == 3
    summary = sense_round(device, 2, 6, schema)
    assert summary.sample_count == 0
    assert "the store is full at store_limit_mib=0.2" in summary.warnings[0]
    assert read_fill_values(device, schema=schema) == [0, 1, 2]

    sense_round(create_device(), 3, 6, schema)
    assert read_fill_values(device, schema=schema) == list(range(6))


def test_warnings_are_truncated():
    for index in range(30):
        write_inbox_file(f"a/{index}.npy", b"?")
    assert sense_round(create_device(), 1, 5).warnings[5:] == ["and 25 more such notices"]


def test_missing_source_directory_is_an_error():
    with pytest.raises(RunError, match=r"sensors\.s\.source: the directory .*typo does not exist"):
        sense_round(create_device('{ folder = "typo" }'), 1, 1)


def test_training_on_stored_samples_reduces_the_loss():
    for index in range(10):
        label, value = [("a", -1), ("b", 1)][index % 2]
        write_inbox_file(f"{label}/{index}.npy", value)
    sense_round(create_device(), 1, 10)
    model = mlp((3,), 2, hidden=())
    trainer = LocalTrainer(model, (3,), TrainSettings(learning_rate=0.5, local_steps=20, batch_size=4))
    initial_weights = np.zeros_like(weights.flatten_state(model))
    with open_sensors(create_device(), VECTOR_SCHEMA, "run") as sensors:
        samples = sensors.select_training_samples(1, max_earlier_samples=0)
        result = trainer.train_round(initial_weights, samples, [np.random.default_rng(0)])
    assert result.losses[0] < 0.2


@pytest.fixture
def create_custom_device(monkeypatch):
    """Return a factory for a device with a user's source, whose `sense` method has the given body."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def create_from_body(body, **options):
        sys.modules.pop("custom", None)
        Path("custom.py").write_text(f"class Source:\n    def sense(self, instruction, notebook):\n        {body}\n")
        return create_device('{ _target_ = "custom.Source" }', **options)

    yield create_from_body
    sys.modules.pop("custom", None)


def test_custom_source_receives_the_instruction(create_custom_device):
    values = "[instruction.resolution, instruction.power_w, instruction.rate_hz]"
    device = create_custom_device(f"yield {values}, 'a' if instruction.modality == 's' else '?'")
    sense_round(device, 1, 1, resolution=2, power_w=3)
    assert read_training_data(device)[0].tolist() == [[2, 3, 5]]


@pytest.mark.parametrize(
    ("failing_statement", "expected_message"),
    [
        ("raise OSError('unplugged')", r"OSError: unplugged \(custom.py, line 3\)"),
        ("raise SystemExit(1)", "SystemExit"),
        ("yield from [([1, 1, 1], 'a')] * 2", "more than the 2 samples requested"),
        ("yield 1.0", "must return pairs"),
    ],
)
def test_failing_source_stores_neither_samples_nor_marks(create_custom_device, failing_statement, expected_message):
    failing_device = create_custom_device(f"notebook.mark('k', '5'); yield [1, 1, 1], 'a'; {failing_statement}")
    with pytest.raises(RunError, match=rf"sensors\.s\.source .*{expected_message}"):
        sense_round(failing_device, 1, 2)
    device = create_custom_device("yield [int(notebook.marked('k') or 0)] * 3, 'a'")
    sense_round(device, 1, 2)
    assert read_fill_values(device) == [0]


@pytest.mark.parametrize(
    "invalid_reading", ["[1, float('nan'), 1], 'a'", "[[777], 1], 'a'", "'777', 'a'", "[1, 1, 1], [777]", "[777], 'a'"]
)
def test_invalid_sample_is_excluded_with_a_warning_that_does_not_quote_it(create_custom_device, invalid_reading):
    device = create_custom_device(f"return [({invalid_reading}), ([2, 2, 2], 'b')]")
    (warning,) = sense_round(device, 1, 2).warnings
    assert "777" not in warning
    assert read_fill_values(device) == [2]


def test_returned_list_is_stored_completely_despite_the_store_limit(create_custom_device):
    top_level_keys = 'store_limit_mib = 0.1\npower_monitor = "off"'
    device = create_custom_device("return [([1.0] * 10_000, 'a')] * 4", top_level_keys=top_level_keys)
    assert [sense_round(device, round_number, 4).sample_count for round_number in (1, 2)] == [4, 0]


def test_example_source_resumes_at_its_stored_position(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES_DIRECTORY)
    device = create_device('{ _target_ = "own_source.VibrationLog", log = "log.csv", window = 2 }')
    schema = InputSchema(input_shape=(6,), class_names=("a", "b"))
    log_text = "1,2,3,a\n4,5,6,a\n\n?\n7,8,9,b\n10,11,12,b\n"
    Path("log.csv").write_text(log_text[:-4])
    assert sense_round(device, 1, 5, schema).warnings == ["log.csv has a bad line before byte 19"]
    Path("log.csv").write_text(log_text)
    sense_round(device, 2, 5, schema)
    inputs, labels = read_training_data(device, schema=schema)
    assert inputs.ravel().tolist() == list(range(1, 13))
    assert labels == [0, 1]
