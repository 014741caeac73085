"""The `fedsense plan` command."""

import json
import subprocess
import sys
from typing import NamedTuple

import pytest
import yaml

import fedsense
from fedsense.reproduction.planning.synthetic_missions import load_reference_values
from strategies.errors import BadInputError


class CommandResult(NamedTuple):
    returncode: int
    stdout: str
    stderr: str
    imported_modules: set[str]


def run_plan_command(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "fedsense", "plan", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    lines = process.stderr.splitlines()
    imported_modules = {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time:")}
    stderr = "\n".join(line for line in lines if not line.startswith("import time:"))
    return CommandResult(process.returncode, process.stdout, stderr, imported_modules)


def read_plan(directory):
    return json.loads((directory / "plan.json").read_text(encoding="utf-8"))


@pytest.mark.slow
def test_plan_prints_and_writes_a_plan_without_torch(tmp_path):
    result = run_plan_command("out=out")
    assert result.returncode == 0
    assert "numpy" in result.imported_modules
    assert not {"torch", "cvxpy", "flwr"} & result.imported_modules
    assert "15,852 s" in result.stdout
    plan = read_plan(tmp_path / "out")
    assert (plan["format"], plan["rounds"], plan["broken"]) == (1, 40, [])
    assert plan["total_time_s"] < plan["mean_time_s"] < plan["worst_time_s"]
    assert plan["sensing_probability"] == pytest.approx(0.84)
    expected = {"altitude_m": 23.14, "scan_speed_mps": 5.11, "tracks": 6, "bandwidth_hz": 3e6, "samples": 119}
    expected |= {"energy_j": 2.417e6, "broadcast_speed_mps": 1.46, "upload_speed_mps": 4.72}
    assert {key: plan["uavs"][1][key] for key in expected} == pytest.approx(expected, rel=0.004)
    assert "binds" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_an_infeasible_mission_exits_2(tmp_path):
    result = run_plan_command("mission.airframe.energy_budget_j=1e6")
    assert result.returncode == 2
    assert "needs 2.42 MJ, but has 1.0 MJ" in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_custom_mission_repeats_from_its_config_and_accepts_overrides(tmp_path):
    values = load_reference_values()
    values["uavs"][1] |= {"width_m": 120, "camera": {"diagonal_fov_deg": 60}, "convergence": {"gradient_variance": 1}}
    (tmp_path / "custom" / "mission").mkdir(parents=True)
    (tmp_path / "custom" / "mission" / "farm.yaml").write_text(yaml.safe_dump(values))
    assert run_plan_command("--config-dir", "custom", "mission=farm", "out=first").returncode == 0
    repeat_arguments = "--config-dir", "first", "--config-name", "config"
    assert run_plan_command(*repeat_arguments, "out=again").returncode == 0
    assert read_plan(tmp_path / "again")["uavs"] == read_plan(tmp_path / "first")["uavs"]
    assert "energy budget" in run_plan_command(*repeat_arguments, "mission.airframe.energy_budget_j=1").stderr


@pytest.mark.slow
@pytest.mark.parametrize("planner", ["ao", "exact", "fixed_flight", "fixed_workload", "random_bandwidth"])
def test_every_planner_reports_its_violations(planner, capsys):
    plan = read_plan(fedsense.plan(f"planner={planner}"))
    expects_violation = planner == "fixed_flight"
    assert bool(plan["broken"]) == expects_violation
    assert ("(15) sensing probability is" in capsys.readouterr().out) == expects_violation
    assert bool(plan["trace"]) == (planner == "ao")


@pytest.mark.slow
def test_a_plan_never_overwrites_another():
    fedsense.plan("out=out")
    with pytest.raises(BadInputError, match="already contains"):
        fedsense.plan("out=out")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("mission.uavs.1.x_m=100", "areas of uavs.0 and uavs.1 overlap"),
        ("mission.convergence.learning_rate=0.25", r"mission.convergence: learning_rate is 0.25.*1/\(4"),
        ("mission.uavs.0.width_m=0", "mission.uavs.0.width_m: "),
        ("mission.uavs.1.y_m=nan", "mission.uavs.1.y_m: "),
        ("mission.camera.interval_s=nan", r"^mission.camera.interval_s: [^\n]*$"),
        ("mission.detection.coefficients.gsd=nan", "mission.detection.coefficients.gsd: "),
        ("mission.uavs=[]", "mission.uavs: "),
        ("mission.flight.min_altitude_m=200", "min_altitude_m is above max_altitude_m"),
        ("mission.camera.interval_s=500", r"coverage \(4\).*min_speed_mps must be at most 0.237"),
        ("+mission.uavs.0.camera.zoom=2", "mission.uavs.0.camera.zoom: there is no such key"),
        ("+mission.uavs.0.convergence.target_gap=1", "mission.uavs.0.convergence.target_gap: there is no such key"),
        ("~mission.radio", "mission.radio: a value is required"),
    ],
)
def test_an_invalid_mission_is_rejected_with_its_key(tmp_path, override, message):
    with pytest.raises(BadInputError, match=message):
        fedsense.plan(override)
    assert not list(tmp_path.iterdir())
