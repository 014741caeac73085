"""Real SuperLinks and Ray, each in a separate network namespace. Startup is slow, so most tests check two things."""

import os
import re
import shutil
import socket
from pathlib import Path

import pytest
import torch

import fedsense
from fedsense.engines.resources import MachineResources, allocate_resources
from fedsense.processes import OFFLINE_VARIABLES
from strategies.errors import BadInputError
from strategies.protocol.fingerprint import CLIENT_PACKAGES
from tests.support.network_namespace import run_offline
from tests.support.run_files import TINY_MISSION, read_model_vector, read_repeatable_outputs, read_summary, read_table

ROOT = Path(__file__).parents[2]
UPDATES_MODULE = "tests.support.run_components"
QUANTISED_OVERRIDES = "policy=random wire_bits=8 fraction=0.7 model=mlp train.learning_rate=0.01 train.stacked=false"
# The GPU is only a declared resource. `ray start` would make outbound connections.
CLUSTER_SCRIPT = """
import pathlib, time, ray
ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False)
pathlib.Path("address").write_text(ray.get_runtime_context().gcs_address)
time.sleep(600)
"""


@pytest.fixture
def _importable_test_package(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)


def test_run_offline_reports_a_leaked_process(tmp_path):
    assert run_offline("setsid sleep 60 & sleep 0.5", tmp_path).left_running == [["sleep", "60"]]


@pytest.mark.parametrize(
    ("machines", "device_count", "node_count", "use_gpu", "expected_allocation"),
    [
        ([(1, 0)], 10, None, False, (1, 1, 0)),
        ([(2, 0)], 10, 10, False, (10, 1, 0)),
        ([(64, 0)], 10, None, False, (10, 6, 0)),
        ([(0, 0), (5, 0), (3, 0)], 10, None, False, (3, 2, 0)),
        ([(16, 1)], 10, None, True, (1, 16, 1)),
        ([(16, 2)], 10, 5, True, (5, 3, 0.3333)),  # with 0.4, the fifth node would fit on neither GPU
        ([(8, 4), (8, 0), (32, 2)], 100, None, True, (6, 2, 1)),
        ([(32, 8)], 2, None, True, (2, 16, 1)),
        ([(2, 1)], 10, 10, True, (10, 1, 0.5)),
    ],
)
def test_equal_allocations_let_all_nodes_run_concurrently(
    machines, device_count, node_count, use_gpu, expected_allocation
):
    resources = [MachineResources(*counts) for counts in machines]
    assert allocate_resources(resources, device_count, node_count, use_gpu) == expected_allocation


def test_an_unreachable_ray_cluster_is_rejected():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"ray_address=127.0.0.1:{unused.getsockname()[1]}"
        for overrides, expected_message in (
            (["engine=flower", address], "no Ray cluster responds"),
            ([address], "engine=flower"),
        ):
            with pytest.raises(BadInputError, match=expected_message):
                fedsense.run(*overrides, "out=out")
    assert not Path("out").exists()


def interrupt_run(tmp_path, signal, round_number):
    """Send `signal` to a run in round `round_number`, check that it leaks no process, and return its directory."""
    working_directory = tmp_path / signal
    working_directory.mkdir()
    wait_overrides = (
        f"server._target_={UPDATES_MODULE}.WaitsForStop "
        f"+server.directory={working_directory}/out +server.round_number={round_number}"
    )
    script = f"""
        fedsense run engine=flower nodes=2 rounds=5000 checkpoint_s=0 {QUANTISED_OVERRIDES} {wait_overrides} out=out &
        until test -e waiting; do kill -0 $! || exit; sleep 0.2; done
        kill -{signal} $!; wait $!
        has_processes() {{ grep -qsE '(flwr|flower-|ray|python)[^)]*[)] [^Z]' /proc/{{[2-9],[1-9][0-9]*}}/stat; }}
        for _ in $(seq 100); do has_processes || break; sleep 0.2; done
    """
    result = run_offline(script, working_directory)
    assert ((working_directory / "waiting").exists(), result.left_running, result.outbound) == (True, [], 0), (
        result.output
    )
    return working_directory / "out"


@pytest.mark.slow
@pytest.mark.usefixtures("_importable_test_package", "no_figures")
def test_terminated_or_killed_the_flower_engine_leaves_no_process_and_agrees_with_the_local_one(tmp_path):
    # Both keep four rounds, since a terminated run finishes its round.
    terminated = interrupt_run(tmp_path, "TERM", round_number=4)
    killed = interrupt_run(tmp_path, "KILL", round_number=5)
    assert read_summary(terminated)["status"] == "interrupted"
    assert read_summary(terminated)["rounds"] == len(read_table(terminated, "rounds")) == 4
    assert "interrupted" in (terminated / "report.html").read_text()
    assert read_repeatable_outputs(terminated) == read_repeatable_outputs(killed)

    local = fedsense.run("rounds=4", *QUANTISED_OVERRIDES.split())
    assert read_table(terminated, "devices") == read_table(local, "devices")
    assert (
        read_summary(terminated)["received_bytes"] == read_summary(local)["received_bytes"]
    )  # so no node needed a resync
    # A different summation order can change a rounding, which moves a weight by one quantisation step.
    assert (read_model_vector(terminated) - read_model_vector(local)).abs().mean() < 1e-8


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_yolo11x_flies_a_round_under_both_engines(tmp_path):
    overrides = *TINY_MISSION, "scenario=uav_paper", "rounds=1", "train.precision=float32"
    result = run_offline(f"fedsense run engine=flower {' '.join(overrides)} out=out", tmp_path)
    assert (result.status, result.left_running, result.outbound) == (0, [], 0), result.output
    local = fedsense.run(*overrides)
    assert read_table(tmp_path / "out", "devices") == read_table(local, "devices")
    assert [row["trained"] for row in read_table(local, "devices")] == ["6", "6"]
    assert read_summary(local)["model"] == "yolo11x"
    torch.testing.assert_close(read_model_vector(tmp_path / "out"), read_model_vector(local), atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.usefixtures("_importable_test_package", "no_figures")
def test_on_a_ray_cluster_nodes_share_its_gpu_and_a_failing_run_keeps_the_round_that_the_local_one_gives(tmp_path):
    script = f"""
        echo '{{}}' > ~/ray_bootstrap_config.yaml
        python -c "$CLUSTER" &
        until test -s address; do kill -0 $! || exit 9; sleep 0.2; done
        fedsense run engine=flower ray_address=$(cat address) nodes=2 out=out \\
            server._target_={UPDATES_MODULE}.DivergesInRoundTwo \\
            objective._target_={UPDATES_MODULE}.build_resource_logging_objective +objective.file={tmp_path}/resources
        status=$?; grep -qs raylet /proc/[0-9]*/comm || exit 8; exit $status
    """
    result = run_offline(script, tmp_path, OFFLINE_VARIABLES | {"CLUSTER": CLUSTER_SCRIPT})
    assert (result.status, result.outbound) == (1, 0), result.output
    assert set(Path("resources").read_text().splitlines()) == {f"{Path('address').read_text()} CPU 1.0 GPU 0.5"}
    assert not [command for command in result.left_running if "flower-" in str(command) or "flwr" in str(command)]
    assert "error: Training diverged in round 2" in result.output
    run_directory = tmp_path / "out"
    local = fedsense.run("rounds=1")
    assert read_summary(run_directory)["status"] == "diverged"
    assert read_table(run_directory, "devices") == read_table(local, "devices")
    assert read_summary(run_directory)["received_bytes"] == read_summary(local)["received_bytes"]
    assert (read_model_vector(run_directory) - read_model_vector(local)).abs().mean() < 1e-8
    torch.testing.assert_close(read_model_vector(run_directory), read_model_vector(local), atol=1e-6, rtol=0)


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_bare_flwr_run_works_and_then_refuses_the_first_checkouts_clients(tmp_path):
    for checkout in ("first", "second"):
        for package in (*CLIENT_PACKAGES, "conf", "server_app"):
            shutil.copytree(ROOT / package, tmp_path / checkout / package)
        for file in ("pyproject.toml", ".gitignore"):
            shutil.copy(ROOT / file, tmp_path / checkout)
    with (tmp_path / "second" / "sensing" / "random_noise.py").open("a") as file:
        file.write("CHANGED = True\n")
    defaults = tmp_path / "first" / "conf" / "run.yaml"  # so that the command needs no options
    defaults.write_text(defaults.read_text().replace("\nrounds: 100 ", "\nrounds: 10 "))
    script = f"""
        echo '{{}}' > ~/ray_bootstrap_config.yaml
        cd first && flwr run . --stream
        cd ../second && flwr run . --stream -c 'overrides="seed=3 out={tmp_path}/refused"'
    """
    result = run_offline(script, tmp_path, OFFLINE_VARIABLES)
    run_directory = Path(re.search("Run folder: (.*)", result.output)[1])
    assert run_directory.parent == tmp_path / "first" / "runs"
    assert (read_summary(run_directory)["status"], read_summary(run_directory)["engine"]) == ("completed", "flower")
    local = fedsense.run("rounds=10")  # test_run_directory.py tests the full run
    assert read_summary(run_directory)["accuracy"] == pytest.approx(read_summary(local)["accuracy"], abs=0.02)
    assert read_summary(run_directory)["accuracy"] > 0.3
    assert read_table(run_directory, "devices") == read_table(local, "devices")
    assert len(read_table(run_directory, "devices")) == 10 * 10

    refused_summary = read_summary(tmp_path / "refused")
    assert (refused_summary["status"], refused_summary["rounds"]) == ("failed", 0)
    assert re.search(f"other code than this server: \\w+ in {tmp_path}/first", refused_summary["error"])
    assert result.outbound == 0
