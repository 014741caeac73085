import csv
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import shapely

from fedsense.comparing.groups import Group
from fedsense.reproduction.claims import Verdict, check_above, check_below, check_no_violations, check_parameter_table
from fedsense.reproduction.cli import run_reproduce_command
from fedsense.reproduction.context import ReproductionContext, RunVariant
from fedsense.reproduction.detection import figures_2_3
from fedsense.reproduction.registry import BENCHMARKS, TARGETS
from fedsense.reproduction.runner import import_target
from fedsense.reproduction.sensing import budget, figure_1
from server_app.config.overrides import get_override_key
from strategies.errors import BadInputError
from uav.geospatial.projection import Projection

AGREES, DIFFERS, UNCLEAR, ASSUMED = Verdict
PLANNING_TARGETS = ("paper-plan", "planners", "continuous", "fields")
FULL_SCALE_CONTEXT = ReproductionContext("full", Path("unused"))


def build_group(*accuracies_percent, energy_j=100):
    """Return a group with one fake run per accuracy."""
    runs = [
        SimpleNamespace(seed=seed, final={"accuracy": accuracy / 100, "energy_j": energy_j})
        for seed, accuracy in enumerate(accuracies_percent)
    ]
    return Group(label_sections={}, runs=runs, duplicate_runs=[])


def get_verdicts(claims):
    return [claim.evaluation.verdict for claim in claims]


def read_rows(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


@pytest.mark.parametrize(
    ("values", "above_verdict", "below_verdict"),
    [
        ([11, 12], AGREES, DIFFERS),
        ([9, 8], DIFFERS, AGREES),
        ([9.9, 20], UNCLEAR, UNCLEAR),  # one seed disagrees
        ([10.2, 10.4], UNCLEAR, UNCLEAR),  # within the noise
        ([float("nan")], UNCLEAR, UNCLEAR),
    ],
)
def test_verdict_requires_all_seeds_and_a_margin_above_the_noise(values, above_verdict, below_verdict):
    assert check_above("x", values, 10, noise=0.5).verdict == above_verdict
    assert check_below("x", values, 10, noise=0.5).verdict == below_verdict


def test_one_violation_refutes_a_claim():
    assert check_no_violations("x", [False, False]).verdict == AGREES
    assert check_no_violations("x", [False, True]).verdict == DIFFERS


def test_equal_parameters_count_as_assumed():
    assert check_parameter_table([{"parameter": "K", "the paper": 2, "ours": 2.0}]).verdict == ASSUMED
    assert check_parameter_table([{"parameter": "K", "the paper": 2, "ours": 3}]).verdict == DIFFERS


@pytest.mark.parametrize(
    ("paper_group", "expected"),
    [(build_group(96, 96.5, energy_j=30), AGREES), (build_group(90, 91, energy_j=90), DIFFERS)],
)
def test_figure_1_verdicts_depend_on_the_results(paper_group, expected):
    groups = dict.fromkeys(figure_1.POLICIES, build_group(94, 95))
    groups |= {"oracle": build_group(97, 97), "paper": paper_group}
    assert get_verdicts(figure_1.evaluate_claims(FULL_SCALE_CONTEXT, "iid", groups)) == [expected] * 5


@pytest.mark.parametrize(
    ("budget_group", "expected"), [(build_group(95, 95, energy_j=50), AGREES), (build_group(90, 91), DIFFERS)]
)
def test_budget_verdicts_depend_on_the_results(budget_group, expected):
    claims = budget.evaluate_claims(FULL_SCALE_CONTEXT, {50: budget_group}, {50: build_group(93, 94)})
    assert get_verdicts(claims) == [expected] * 2


@pytest.mark.parametrize(
    ("ao", "exact", "slow_low", "expected"),
    [(0.5, 0.5, 0.2, AGREES), (0.2, 0.2, 0.4, DIFFERS), (0.5, 0.2, 0.2, UNCLEAR)],
)
def test_figures_2_and_3_treat_the_gap_between_ao_and_exact_as_noise(ao, exact, slow_low, expected):
    scores = dict.fromkeys(figures_2_3.PLANNER_OVERRIDES, 0.3)
    scores |= {"ao": ao, "exact": exact, "slow_low": slow_low}
    assert get_verdicts(figures_2_3.evaluate_claims(scores, scores)) == [expected] * 6


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["quick", "full"])
@pytest.mark.parametrize("name", TARGETS)
def test_target_configs_compose_and_require_data_as_listed(config, name, scale):
    module = import_target(name)
    requires_data = scale == "full" and bool(TARGETS[name].required_data)
    context = ReproductionContext(scale, Path("unused"), ["data.root=somewhere"] if requires_data else [])
    if name in PLANNING_TARGETS:
        assert context.load_mission_values()["uavs"]
        return
    # To save time, compose only one of the variants that set the same keys.
    overrides_by_keys = {}
    for variant in module.build_variants(context).values():
        overrides = context.list_run_overrides(variant)
        overrides_by_keys[tuple(map(get_override_key, overrides))] = overrides
    assert {"root" in config(*overrides).data for overrides in overrides_by_keys.values()} == {requires_data}


@pytest.mark.slow
def test_paper_plan_applies_mission_overrides_and_writes_all_files():
    run_reproduce_command(
        ["paper-plan", "mission.compute.cycles_per_sample=4e8", "mission.airframe.energy_budget_j=1e7"]
    )
    directory = Path("runs/reproduce/paper-plan-quick")
    claim_rows = read_rows(directory / "claims.csv")

    def find_claim(prefix):
        return next(row for row in claim_rows if row["claim"].startswith(prefix))

    assert find_claim("Table I ")["result"] == "ours differ in compute.cycles_per_sample, airframe.energy_budget_j"
    assert find_claim("M = 200 ")["verdict"] == AGREES  # only with this many cycles per sample
    assert find_claim("The optim")["verdict"] == ASSUMED
    assert {row["scale"] for row in claim_rows} == {"quick"}

    total_times_s = {row["planner"]: float(row["total (s)"]) for row in read_rows(directory / "plans.csv")}
    assert total_times_s["exact"] < total_times_s["ao"]
    assert (directory / "figure-1.pdf").read_bytes().startswith(b"%PDF")
    assert (directory / "figure-1.png").read_bytes().startswith(b"\x89PNG")
    report = (directory / "report.html").read_text()
    for expected_text in ('src="data:image/png', ASSUMED, "quick scale"):
        assert expected_text in report


@pytest.mark.slow
def test_field_name_is_escaped_in_csv_and_html():
    field = shapely.transform(shapely.box(30, 30, 130, 110), Projection(48, 11).to_degrees)
    feature = {"type": "Feature", "properties": {"name": "=<b>x"}, "geometry": field.__geo_interface__}
    Path("farm.geojson").write_text(json.dumps(feature))
    run_reproduce_command(["fields", "mission.ground.file=farm.geojson", "--out", "output"])
    directory = Path("output/fields-quick")
    assert [row["field"] for row in read_rows(directory / "fields.csv")] == ["'=<b>x"]
    report = (directory / "report.html").read_text()
    assert "&lt;b&gt;x" in report
    assert "<b>" not in report
    assert {row["verdict"] for row in read_rows(directory / "claims.csv")} == {AGREES}


@pytest.mark.slow
def test_runs_are_returned_by_variant_and_seed_and_are_reused(no_figures, capsys):
    context = ReproductionContext("quick", Path("output"), ["rounds=1", "model=mlp", "hydra/launcher=basic"])
    variants = {"a": RunVariant("rounds=9 policy=oracle", [3, 1]), "b": RunVariant("policy=fixed", [1])}
    for _ in range(2):
        results = {
            label: [(run.seed, run.final["round"], run.final["energy_j"] > 0) for run in group.runs]
            for label, group in context.run_variants(variants).items()
        }
        assert results == {"a": [(3, 1, False), (1, 1, False)], "b": [(1, 1, True)]}
    assert "3 finished before" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("wire-bits seed=4", "seed: this target sets it"),
        ("wire-bits wire_bits=8", "wire_bits: this target sets it"),
        ("planners planner=ao", "planner: this target only plans"),
        ("paper-plan wire-bits --scale full data.root=nowhere", "wire-bits: data: MNIST is missing"),
    ],
)
def test_bad_input_is_rejected_before_any_target_starts(arguments, expected_error):
    with pytest.raises(BadInputError, match=expected_error):
        run_reproduce_command(arguments.split())
    assert not Path("runs").exists()


def test_target_list_imports_no_heavy_library():
    script = """
import sys
from fedsense.reproduction.cli import run_reproduce_command
run_reproduce_command([])
print(*sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    tokens = set(output.split())
    assert tokens >= set(TARGETS)
    assert not tokens & {"numpy", "hydra", "matplotlib"}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_listed_benchmark_exists(name):
    assert (Path(__file__).parents[2] / "benchmarks" / f"{name}.py").exists()
