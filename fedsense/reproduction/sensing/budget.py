"""Compares accuracy against energy for `policy=budget`, a sweep over the paper's weights, and the baselines."""

from collections.abc import Iterable, Mapping
from itertools import product
from statistics import fmean

from matplotlib.figure import Figure

from fedsense.comparing import figure_style
from fedsense.comparing.groups import Group
from fedsense.reproduction.claims import DOCS, Claim, check_no_violations
from fedsense.reproduction.context import ReproductionContext, RunVariant
from fedsense.reproduction.final_metrics import get_final_values
from fedsense.reproduction.result import ReproductionResult, Row
from fedsense.reproduction.sensing.common import (
    build_metric_columns,
    check_more_accurate,
    describe_data,
    get_accuracies_percent,
    get_scenario_overrides,
    get_seeds,
)

# Pairs of β and σ²_pop. Only ratios matter in (29), so these two span all three weights.
_SWEEP_WEIGHTS = [
    *product((0.001, 0.003, 0.01, 0.03, 0.1, 0.3), (10, 50, 200, 1000, 3000)),
    *product((0.0003, 0.001, 0.003), (1, 3)),  # these use about 50 J or less
]
_BUDGETS_J = (20, 50, 100, 200, 400, 1000, 3000)
_COMPARED_BUDGETS_J = (50, 200, 1000)  # the sweep's best point within each of these is rerun with all seeds
_BASELINE_POLICIES = ("fixed", "aligned", "sample_count", "random", "oracle")


def build_variants(context: ReproductionContext) -> dict[str, RunVariant]:
    """Return the variants of the first stage, in which each point of the sweep has one seed."""
    base_overrides = f"{get_scenario_overrides(context)} eval_every=0"
    seeds = get_seeds(context)
    variants = {}
    for beta, variance in context.select_by_scale(quick=_SWEEP_WEIGHTS[::6], full=_SWEEP_WEIGHTS):
        overrides = f"{base_overrides} policy=paper policy.sensitivity={beta} policy.population_variance={variance}"
        variants[f"paper, β {beta:g}, σ²_pop {variance}"] = RunVariant(overrides, seeds[:1])
    for budget_j in _get_budgets_j(context):
        overrides = f"{base_overrides} policy=budget policy.energy_j={budget_j}"
        variants[f"budget, {budget_j} J"] = RunVariant(overrides, seeds)
    baseline_seeds = context.select_by_scale(quick=seeds[:1], full=seeds)
    for policy in _BASELINE_POLICIES:
        variants[policy] = RunVariant(f"{base_overrides} policy={policy}", baseline_seeds)
    return variants


def reproduce(context: ReproductionContext) -> ReproductionResult:
    seeds = get_seeds(context)
    variants = build_variants(context)
    groups = context.run_variants(variants)

    sweep_groups = _select_policy_groups(groups, "paper")
    best_labels = sorted({group.label for group in _find_best_by_budget(_COMPARED_BUDGETS_J, sweep_groups).values()})
    rerun_groups = context.run_variants({label: variants[label]._replace(seeds=seeds) for label in best_labels})
    groups |= rerun_groups

    budget_groups = {budget_j: groups[f"budget, {budget_j} J"] for budget_j in _get_budgets_j(context)}
    best_sweep_groups = _find_best_by_budget(budget_groups, list(rerun_groups.values()))
    comparison_rows = [
        _build_comparison_row(budget_j, group, best_sweep_groups.get(budget_j))
        for budget_j, group in budget_groups.items()
    ]
    policy_rows = [{"policy": label} | build_metric_columns(group) for label, group in groups.items()]
    method = (
        f"I.i.d., means of up to {len(seeds)} seeds. The sweep has {len(sweep_groups)} of the paper's weights on one "
        "seed, and its best points get the others too. They are picked by their test accuracy, which favours the sweep."
    )
    return ReproductionResult(
        method,
        describe_data(groups),
        evaluate_claims(context, budget_groups, best_sweep_groups),
        tables={"Within a budget": comparison_rows, "Every policy": policy_rows},
        figures={"Accuracy against energy": _plot_accuracy_against_energy(groups)},
    )


def evaluate_claims(
    context: ReproductionContext, budget_groups: Mapping[int, Group], best_sweep_groups: Mapping[int, Group]
) -> list[Claim]:
    """Evaluate the docs' claims about `policy=budget`. Both mappings are keyed by budget in joules."""
    violations = [
        energy_j > budget_j
        for budget_j, group in budget_groups.items()
        for energy_j in get_final_values(group, "energy_j")
    ]
    evaluation = check_no_violations("runs that do", violations)
    claims = [Claim(DOCS, "budget never spends more than it is given.", evaluation)]
    for budget_j in _COMPARED_BUDGETS_J:
        if budget_j in best_sweep_groups:
            evaluation = check_more_accurate(context, budget_groups[budget_j], best_sweep_groups[budget_j])
            claims.append(Claim(DOCS, f"Within {budget_j:,} J it beats the best of the sweep.", evaluation))
    return claims


def _get_budgets_j(context: ReproductionContext) -> tuple[int, ...]:
    return context.select_by_scale(quick=_COMPARED_BUDGETS_J, full=_BUDGETS_J)


def _select_policy_groups(groups: Mapping[str, Group], policy: str) -> list[Group]:
    return [group for label, group in groups.items() if label.partition(",")[0] == policy]


def _compute_mean_energy_j(group: Group) -> float:
    return fmean(get_final_values(group, "energy_j"))


def _compute_mean_accuracy_percent(group: Group) -> float:
    return fmean(get_accuracies_percent(group))


def _find_best_by_budget(budgets_j: Iterable[int], groups: list[Group]) -> dict[int, Group]:
    """Return the most accurate group within each budget. A budget that every group exceeds is omitted."""
    best_groups = {}
    for budget_j in budgets_j:
        candidates = [group for group in groups if _compute_mean_energy_j(group) <= budget_j]
        if candidates:
            best_groups[budget_j] = max(candidates, key=_compute_mean_accuracy_percent)
    return best_groups


def _build_comparison_row(budget_j: int, budget_group: Group, sweep_group: Group | None) -> Row:
    return {
        "energy (J)": budget_j,
        "budget (%)": _compute_mean_accuracy_percent(budget_group),
        "sweep (%)": _compute_mean_accuracy_percent(sweep_group) if sweep_group else None,
        "which spent (J)": _compute_mean_energy_j(sweep_group) if sweep_group else None,
    }


def _plot_accuracy_against_energy(groups: Mapping[str, Group]) -> Figure:
    figure = Figure(figsize=(2 * figure_style.COLUMN_WIDTH_IN, 3.4), layout="constrained")
    axes = figure.subplots()
    for policy, style in zip(("budget", "paper", *_BASELINE_POLICIES), figure_style.LINE_STYLES, strict=True):
        policy_groups = _select_policy_groups(groups, policy)
        energies_j = [_compute_mean_energy_j(group) for group in policy_groups]
        accuracies = [_compute_mean_accuracy_percent(group) for group in policy_groups]
        if policy == "oracle":
            axes.axhline(accuracies[0], label="oracle, at no cost", color=style["color"], linestyle=style["linestyle"])
            continue
        label = f"paper, {len(policy_groups)} weights" if policy == "paper" else policy
        linestyle = "solid" if policy == "budget" else "none"
        axes.plot(
            energies_j, accuracies, marker=style["marker"], linestyle=linestyle, label=label, color=style["color"]
        )
    axes.set(xscale="log", xlabel="sensing energy (J)", ylabel="final accuracy (%)")
    figure_style.unify_axis_limits([axes.xaxis])
    axes.grid()
    figure.legend(loc="outside lower center", ncols=4)
    return figure
