"""What a classification run records about its data, prediction from that record, and resuming older runs."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import fedsense
from learning.arrays import arrays
from learning.data.preparation_v1 import load_arrays, load_multiview
from learning.multiview import multiview
from learning.preprocessing import Preprocessing
from server_app.config.run_config import get_run_title
from server_app.output.run_directory import RunDirectory
from tests.support.run_files import read_repeatable_outputs, read_summary

PREDICT_EXAMPLE = Path(__file__).parents[2] / "examples" / "predict.py"
CLASS_IDS = np.arange(120) // 60
HEAT = (np.random.default_rng(0).normal(size=120) + 8 * CLASS_IDS + 300).round(2)


def write_rows(name, header, *columns):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))]))


def test_a_run_records_its_data_and_predicts_from_the_record(capsys, monkeypatch):
    sites = np.array(["north", "south"])[np.arange(120) % 2]
    write_rows("room.csv", "user,<b>site,heat,class", np.arange(120) // 10, sites, HEAT, np.repeat(["cold", "hot"], 60))
    directory = fedsense.run("data=arrays", "data.root=room.csv", "rounds=15", "devices=2", "policy=oracle")
    output = capsys.readouterr().out
    report = (directory / "report.html").read_text()
    assert output.startswith("room.csv: ")
    for expected in ("user (identifier)", "cold (60), hot (60)", "96 training, 24 test", "site, heat"):
        assert expected in output
        assert expected in report
    assert "<b>site" not in report
    data = read_summary(directory)["data"]
    assert (data["source"], data["label_column"]) == (str(Path("room.csv").resolve()), "class")
    assert (data["feature_columns"], data["excluded_columns"]) == (["<b>site", "heat"], {"user": "identifier"})
    assert data["class_sample_counts"] == {"cold": [48, 12], "hot": [48, 12]}
    assert read_summary(directory)["offset"] == pytest.approx([0, 0, 304], abs=0.3)

    write_rows("new.csv", "heat,<b>site", [308, 300, 309], ["south", "north", "west"])
    monkeypatch.setattr(sys, "argv", ["predict.py", str(directory), "new.csv"])
    runpy.run_path(PREDICT_EXAMPLE)
    assert capsys.readouterr().out.split() == ["hot", "cold", "hot"]


@pytest.mark.parametrize(
    ("shape", "dtype"), [((5,), "u1"), ((30, 3), "f8"), ((6, 6), "u1"), ((6, 6, 3), "u2"), ((1, 6, 6), "f4")]
)
def test_stored_preprocessing_reproduces_the_test_inputs(shape, dtype):
    rng = np.random.default_rng(0)
    test_values = rng.integers(0, 255, (4, *shape)).astype(dtype)  # beyond the range of the training values
    train_values = rng.integers(100, 140, (120, *shape)).astype(dtype)
    np.savez("data.npz", x=train_values, y=CLASS_IDS, x_test=test_values, y_test=[0, 1, 0, 1])
    dataset = arrays("data.npz")
    restored = Preprocessing.model_validate_json(Preprocessing.from_dataset(dataset).model_dump_json())
    np.testing.assert_allclose(restored.transform_array(test_values), dataset.test.get_inputs(slice(None)), atol=1e-6)


def test_stored_preprocessing_encodes_a_view(tmp_path):
    for name, values in {"radar": HEAT, "sonar": HEAT**2}.items():
        write_rows(f"{name}.csv", "a,b,label", values, HEAT[::-1], CLASS_IDS)
    dataset = multiview(tmp_path, features=2)
    restored = Preprocessing.model_validate_json(Preprocessing.from_dataset(dataset).model_dump_json())
    inputs = restored.transform_table("sonar.csv", view="sonar")
    expected = dataset.encoders["sonar"](dataset.test.views["sonar"])
    assert np.abs(inputs[:, None] - expected).sum(2).min(0).max() < 1e-5


@pytest.mark.usefixtures("no_figures")
def test_a_conv1d_model_learns_from_channels_of_different_scales():
    noise = np.random.default_rng(0).normal(size=(120, 2, 32))
    np.savez("data.npz", x=(noise + CLASS_IDS[:, None, None] * [[0], [2]]) * [[1000], [0.01]], y=CLASS_IDS)
    directory = fedsense.run("data=arrays", "data.root=data.npz", "model=conv1d", "rounds=20", "devices=2")
    assert read_summary(directory)["input_shape"] == [2, 32]
    assert read_summary(directory)["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("name", "data_config", "expected"),
    [
        ("digits", {"_target_": "learning.mnist.digits"}, "digits"),
        ("mnist", {"_target_": "learning.mnist.mnist", "root": "/data"}, "mnist"),
        ("digits", {"_target_": "learning.mnist.fashion_mnist", "root": "/data"}, "fashion_mnist"),
        ("trial", {"_target_": "learning.arrays.arrays", "root": "/data/room.csv"}, "trial on room.csv"),
    ],
)
def test_the_title_names_the_data(name, data_config, expected):
    assert get_run_title(name, data_config) == expected


def test_version_1_keeps_its_columns_and_scaling(tmp_path):
    users = np.arange(120) // 10
    for name in ("radar", "sonar"):
        write_rows(f"{name}.csv", "id,user,heat,sex,outcome", range(120), users, HEAT, ["f", "m"] * 60, CLASS_IDS)
    description = load_arrays("radar.csv").description
    assert (description.label_column, description.feature_columns) == ("sex", ["user", "heat", "outcome"])
    assert load_multiview(tmp_path, features=2).train.views["sonar"].shape[1] == 3
    series = np.random.default_rng(0).uniform(-500, 100, (120, 3, 20))
    np.savez("data.npz", x=series, y=CLASS_IDS, x_test=series, y_test=CLASS_IDS)
    np.testing.assert_allclose(load_arrays("data.npz").test.values, series[:, None] / -series.min(), rtol=1e-6)


@pytest.mark.usefixtures("no_figures")
def test_a_version_1_run_resumes_twice_with_its_features(monkeypatch):
    write_rows("data.csv", "user,heat,label", np.arange(120) // 10, HEAT, CLASS_IDS)
    overrides = ["data=arrays", "data.root=data.csv", "rounds=4", "devices=2", "checkpoint_s=0"]
    reference_run = fedsense.run(*overrides, "data.keep=[user]")

    # A run of version 1 that was stopped in its first round.
    directory = Path("run")
    directory.mkdir()
    config = yaml.safe_load((reference_run / "config.yaml").read_text())
    config["data"] = {key: config["data"][key] for key in ("_target_", "root", "test", "label", "header", "shape")}
    (directory / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    (directory / "summary.json").write_text(
        json.dumps({"format": 1, "status": "interrupted", "evaluated_on": "test", "engine": "local"})
    )

    append_journal = RunDirectory.append_journal_entry

    def interrupt_third_round(run_directory, line):
        append_journal(run_directory, line)
        if len(run_directory.read_rounds()) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "append_journal_entry", interrupt_third_round)
        with pytest.raises(KeyboardInterrupt):
            fedsense.run("resume=run")
    fedsense.run("resume=run")
    assert read_summary(directory)["data"]["feature_columns"] == ["user", "heat"]
    assert read_repeatable_outputs(directory) == read_repeatable_outputs(reference_run)


def test_a_new_run_directory_is_named_after_the_data(config):
    assert config("data=arrays", "data.root='my pumps (2).csv'").directory_suffix == "my_pumps_2_.csv"
    assert config().directory_suffix == "digits"
