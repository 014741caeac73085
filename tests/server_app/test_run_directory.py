"""The files of a sensing run."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product

import pytest
import torch
from safetensors.torch import load_file

import fedsense
from learning.mnist import digits
from learning.models import lenet5
from sensing.baselines import OraclePolicy
from server_app.output.run_directory import RunDirectory
from strategies.errors import BadInputError, DivergedError
from tests.support.run_files import read_model_vector, read_repeatable_outputs, read_summary, read_table
from tests.support.small_runs import read_files

EXPECTED_FILES = {"config.yaml", "rounds.csv", "devices.csv", "summary.json", "model.safetensors", "report.html"}
EXPECTED_FILES |= {"preprocessing.json", "fingerprints.json"}


@pytest.mark.slow
def test_the_default_run_learns_and_its_files_agree(capsys):
    directory = fedsense.run("eval_every=40")
    rounds = read_table(directory, "rounds")
    devices = read_table(directory, "devices")
    summary = read_summary(directory)
    assert {file.name for file in directory.iterdir()} == EXPECTED_FILES
    assert (summary["format"], summary["status"], summary["rounds"], summary["evaluated_on"]) == (
        1,
        "completed",
        100,
        "test",
    )
    assert summary["versions"]["torch"] == torch.__version__.partition("+")[0]
    assert [row["round"] for row in rounds if row["accuracy"]] == ["40", "80", "100"]
    assert [(int(row["round"]), int(row["device"])) for row in devices] == list(product(range(1, 101), range(10)))

    rates_hz = {"m1": 20, "m2": 10, "m3": 1}
    energies_j = [float(row["power_w"]) * int(row["samples"]) / rates_hz[row["modality"]] for row in devices]
    assert [float(row["energy_j"]) for row in devices] == pytest.approx(energies_j)
    cumulative_energies_j = [sum(energies_j[: 10 * round_number]) for round_number in range(1, 101)]
    assert [float(row["energy_j"]) for row in rounds] == pytest.approx(cumulative_energies_j)
    assert summary["energy_j"] == float(rounds[-1]["energy_j"])
    assert summary["received_bytes"] == summary["sent_bytes"] == int(rounds[-1]["sent_bytes"]) == 1000 * 4 * 44_426

    model = lenet5()
    test_set = digits().test
    model.load_state_dict(load_file(directory / "model.safetensors"))
    predictions = model(torch.from_numpy(test_set.get_inputs(slice(None)))).argmax(1).numpy()
    assert summary["accuracy"] == pytest.approx((predictions == test_set.labels).mean(), abs=0.0011)
    assert summary["accuracy"] > 0.92
    stdout = capsys.readouterr().out
    assert f"Run folder: {directory}" in stdout
    assert "round 100/100" in stdout
    assert (directory / "report.html").read_text().count("<svg") == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "policy=oracle partition=shards train.stacked=false",
        "policy=sample_count devices=1",
        "policy=random partition=dirichlet",
    ],
)
@pytest.mark.usefixtures("two_threads")
def test_the_seed_alone_determines_the_outputs(request, overrides):
    first_run = fedsense.run("rounds=3", *overrides.split(), "seed=4")
    request.getfixturevalue("no_figures")
    same_seed_run = fedsense.run("rounds=3", *overrides.split(), "seed=4")
    other_seed_run = fedsense.run("rounds=3", *overrides.split(), "seed=5")
    assert read_repeatable_outputs(first_run) == read_repeatable_outputs(same_seed_run)
    assert not torch.equal(read_model_vector(first_run), read_model_vector(other_seed_run))


@pytest.mark.usefixtures("no_figures")
def test_trained_counts_the_samples_that_passed_through_the_model():
    directory = fedsense.run("rounds=3", "devices=1", "policy=fixed", "policy.samples=6", "eval_every=0")
    assert [row["trained"] for row in read_table(directory, "devices")] == ["30", "60", "80"]
    assert [bool(row["accuracy"]) for row in read_table(directory, "rounds")] == [False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize(("learning_rate", "wire_bits"), [(10, 32), (1000, 32), (1e20, 32), (1e20, 8)])
def test_a_diverged_run_stops_and_records_its_status(tmp_path, learning_rate, wire_bits):
    with pytest.raises(DivergedError, match=r"diverged in round \d.*train.learning_rate"):
        fedsense.run("out=out", f"train.learning_rate={learning_rate}", f"wire_bits={wire_bits}")
    directory = tmp_path / "out"
    assert read_summary(directory)["status"] == "diverged"
    assert read_summary(directory)["rounds"] == len(read_table(directory, "rounds")) < 10
    assert all(math.isfinite(float(row["train_loss"])) for row in read_table(directory, "rounds"))
    assert read_model_vector(directory).isfinite().all()
    assert "diverged" in (directory / "report.html").read_text()


@pytest.mark.slow
def test_files_are_written_every_round_and_finalised_on_an_interrupt(tmp_path, monkeypatch):
    directory = tmp_path / "out"
    choose = OraclePolicy.choose
    observed = {}

    def interrupt_round_three(policy, state):
        if state.stored[0] == 100:
            observed["status"] = read_summary(directory)["status"]
            observed["round_rows"] = len(read_table(directory, "rounds"))
            observed["device_rows"] = len(read_table(directory, "devices"))
            raise KeyboardInterrupt
        return choose(policy, state)

    monkeypatch.setattr(OraclePolicy, "choose", interrupt_round_three)
    with pytest.raises(KeyboardInterrupt):
        fedsense.run("out=out", "policy=oracle")
    assert observed == {"status": "running", "round_rows": 2, "device_rows": 20}
    assert (read_summary(directory)["status"], read_summary(directory)["rounds"]) == ("interrupted", 2)
    reference_run = fedsense.run("rounds=2", "policy=oracle", "out=two")
    assert torch.equal(read_model_vector(directory), read_model_vector(reference_run))


@pytest.mark.usefixtures("no_figures")
def test_a_run_never_overwrites_another(tmp_path):
    (tmp_path / "out").mkdir()
    directory = fedsense.run("rounds=1", "out=out")
    initial_files = read_files(directory)
    with pytest.raises(BadInputError, match=f"out: {directory} already contains"):
        fedsense.run("rounds=2", "out=out")
    assert read_files(directory) == initial_files


@pytest.mark.parametrize(("out", "expected_count"), [("null", 8), ("contested", 1)])
def test_concurrent_runs_never_share_a_directory(config, out, expected_count):
    def try_create_directory(run_config):
        with suppress(BadInputError):
            return RunDirectory.create(run_config).path

    with ThreadPoolExecutor(8) as pool:
        paths = [path for path in pool.map(try_create_directory, [config(f"out={out}")] * 8) if path]
    assert len(set(paths)) == len(paths) == expected_count


def test_user_text_is_escaped_in_the_report():
    directory = fedsense.run("rounds=1", "out='<b>[x]*'")
    page = (directory / "report.html").read_text()
    assert "&lt;b&gt;[x]*" in page
    assert "<b>" not in page
