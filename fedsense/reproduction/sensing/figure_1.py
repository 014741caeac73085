"""Reproduces the sensing paper's Figure 1 for five policies and two partitions, and adds their energy."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

from matplotlib.figure import Figure
from omegaconf import OmegaConf

from fedsense.comparing.curve_plots import plot_curves
from fedsense.comparing.groups import Group
from fedsense.comparing.quantities import ACCURACY, ROUND, SENSING_ENERGY
from fedsense.comparing.results import Result
from fedsense.reproduction.claims import DOCS, SENSING_PAPER, Claim, check_below, check_parameter_table
from fedsense.reproduction.context import ReproductionContext, RunVariant
from fedsense.reproduction.final_metrics import compute_final_percentages
from fedsense.reproduction.result import ReproductionResult, Row
from fedsense.reproduction.sensing.common import (
    build_metric_columns,
    check_accuracy_loss,
    check_more_accurate,
    describe_data,
    get_accuracies_percent,
    get_scenario_overrides,
    get_seeds,
)
from server_app.output.directory import CONFIG_FILE

_BASELINE_POLICIES = ("sample_count", "fixed", "random")
POLICIES = ("oracle", "paper", *_BASELINE_POLICIES)
_PANEL_LETTERS = {"iid": "a", "dirichlet": "b"}  # by partition

# The parameters in the text of section V, by config key.
_PAPER_PARAMETERS = {
    "devices": 10,
    "train.local_steps": 5,
    "train.batch_size": 16,
    "rounds": 100,
    "fleet.modalities.m1.noise_figure": 1.0,
    "fleet.modalities.m2.noise_figure": 0.5,
    "fleet.modalities.m3.noise_figure": 0.2,
    "fleet.modalities.m1.rate_hz": 20,
    "fleet.modalities.m2.rate_hz": 10,
    "fleet.modalities.m3.rate_hz": 1,
    "fleet.groups.single.share": 4,
    "fleet.groups.dual.share": 3,
    "fleet.groups.triple.share": 3,
    "fleet.resolutions": [1, 2, 4],
    "fleet.max_power_w": 1,
    "fleet.max_samples": 50,
}


def build_variants(context: ReproductionContext) -> dict[str, RunVariant]:
    variants = {}
    for partition, policy in product(_PANEL_LETTERS, POLICIES):
        overrides = f"{get_scenario_overrides(context)} partition={partition} policy={policy}"
        variants[f"{partition} {policy}"] = RunVariant(overrides, get_seeds(context))
    return variants


def reproduce(context: ReproductionContext) -> ReproductionResult:
    groups = context.run_variants(build_variants(context))
    claims = []
    policy_rows: list[Row] = []
    accuracy_figures = {}
    energy_figures = {}
    for partition, panel_letter in _PANEL_LETTERS.items():
        policy_groups = {
            policy: replace(groups[f"{partition} {policy}"], label_sections={"": policy}) for policy in POLICIES
        }
        claims += evaluate_claims(context, partition, policy_groups)
        for policy, group in policy_groups.items():
            policy_rows.append({"partition": partition, "policy": policy} | build_metric_columns(group))
        panel_groups = list(policy_groups.values())
        accuracy_figures[f"Figure 1{panel_letter}: {partition}"] = _plot_accuracy(panel_groups)
        energy_figures[f"Energy {partition}"] = plot_curves(panel_groups, ROUND, SENSING_ENERGY)[0]

    parameter_rows = _build_parameter_rows(groups["iid paper"].runs[0])
    claims.append(Claim(SENSING_PAPER, "This run has the set-up of section V.", check_parameter_table(parameter_rows)))
    method = (
        f"Means of {len(get_seeds(context))} seeds, in bands of one standard deviation. The paper gives neither its "
        "weights, its network, its learning rate nor its non-i.i.d. split, which here is Dirichlet 0.3."
    )
    return ReproductionResult(
        method,
        describe_data(groups),
        claims,
        tables={"Policies": policy_rows, "Set-up": parameter_rows},
        figures=accuracy_figures | energy_figures,
    )


def evaluate_claims(context: ReproductionContext, partition: str, policy_groups: Mapping[str, Group]) -> list[Claim]:
    """Evaluate the claims about the paper's policy on one partition."""
    paper_group = policy_groups["paper"]
    evaluation = check_accuracy_loss(
        context, "behind by", paper_group, reference=policy_groups["oracle"], max_loss_points=2
    )
    claims = [Claim(SENSING_PAPER, f"{partition}: its policy stays very close to the oracle.", evaluation)]

    for baseline in _BASELINE_POLICIES:
        evaluation = check_more_accurate(context, paper_group, policy_groups[baseline])
        claims.append(Claim(SENSING_PAPER, f"{partition}: it is more accurate than {baseline}.", evaluation))

    energy_percentages = compute_final_percentages(paper_group, policy_groups["sample_count"], "energy_j")
    evaluation = check_below("its share", energy_percentages, 50, "%")
    claims.append(Claim(DOCS, f"{partition}: it needs under half of sample_count's energy.", evaluation))
    return claims


def _build_parameter_rows(run: Result) -> list[Row]:
    config = OmegaConf.load(run.path / CONFIG_FILE)
    return [
        {"parameter": key, "the paper": value, "ours": OmegaConf.select(config, key)}
        for key, value in _PAPER_PARAMETERS.items()
    ]


def _plot_accuracy(groups: list[Group]) -> Figure:
    (figure,) = plot_curves(groups, ROUND, ACCURACY)
    min_final_accuracy = min(min(get_accuracies_percent(group)) for group in groups)
    figure.axes[0].set_ylim(max(0, min_final_accuracy - 20), 100)  # the full range would hide the differences
    return figure
