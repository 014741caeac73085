"""Reproduces the UAV paper's Figures 2 and 3. Each planner runs as many rounds as fit, on average, in a set time."""

from collections.abc import Mapping

import numpy as np

from fedsense.comparing.curve_plots import plot_curves
from fedsense.comparing.groups import Group
from fedsense.comparing.quantities import MAP50, MISSION_TIME, Quantity
from fedsense.comparing.results import Result
from fedsense.reproduction.claims import UAV_PAPER, Claim, ClaimResult, check_above
from fedsense.reproduction.context import NO_TRAINING_FLOOR, ReproductionContext, RunVariant
from fedsense.reproduction.detection.common import (
    NOISE_MAP50,
    count_trained_images,
    describe_data,
    get_scenario_overrides,
)
from fedsense.reproduction.planning.paper_plan import (
    ALLOCATION_BASELINES,
    FLIGHT_BASELINES,
    PROPOSED_PLANNERS,
    format_violated_equations,
)
from fedsense.reproduction.result import ReproductionResult, Row
from uav.planning import PlanningResult

PLANNER_OVERRIDES = {
    label: f"{overrides} mission=paper schedule=sequential {NO_TRAINING_FLOOR}"
    for label, overrides in (PROPOSED_PLANNERS | FLIGHT_BASELINES | ALLOCATION_BASELINES).items()
}
_PLANNERS_BY_FIGURE = {2: PROPOSED_PLANNERS | FLIGHT_BASELINES, 3: PROPOSED_PLANNERS | ALLOCATION_BASELINES}
_QUANTITIES_BY_PANEL = {"a": MAP50, "b": Quantity("train_loss", "training loss")}


def build_variants(context: ReproductionContext) -> dict[str, RunVariant]:
    scenario_overrides = get_scenario_overrides(context, full="train.image_size=256")
    time_limit_s = 60 * _get_time_limit_min(context)
    map50_point_count = context.select_by_scale(quick=3, full=8)
    variants = {}
    for label, planner_overrides in PLANNER_OVERRIDES.items():
        evaluation = context.compute_plan(planner_overrides).evaluation
        rounds = max(1, int(time_limit_s * evaluation.plan.rounds / evaluation.mean_time_s))
        eval_every = max(1, round(rounds / map50_point_count))
        overrides = f"{scenario_overrides} {planner_overrides} rounds={rounds} eval_every={eval_every} validation=true"
        variants[label] = RunVariant(overrides, seeds=[0])
    return variants


def reproduce(context: ReproductionContext) -> ReproductionResult:
    groups = context.run_variants(build_variants(context))
    figures = {}
    for figure_number, labels in _PLANNERS_BY_FIGURE.items():
        figure_groups = [groups[label] for label in labels]
        for panel_letter, quantity in _QUANTITIES_BY_PANEL.items():
            title = f"Figure {figure_number}{panel_letter}: {quantity.name}"
            figures[title] = plot_curves(figure_groups, MISSION_TIME, quantity)[0]

    time_limit_min = _get_time_limit_min(context)
    final_map50 = {label: group.runs[0].final["map50"] for label, group in groups.items()}
    mean_map50 = {label: _compute_mean_map50(group.runs[0], 60 * time_limit_min) for label, group in groups.items()}
    rows = [_build_row(group, context.compute_plan(PLANNER_OVERRIDES[label])) for label, group in groups.items()]
    method = (
        f"Each planner flies as many rounds as fit into {time_limit_min} minutes, with one seed; ao is the paper's "
        "proposal. Neither scale is the paper's, which trains YOLO11x on its own data, but the clock charges that "
        "model's size. ao and exact train almost alike, so the noise is at least their gap."
    )
    claims = evaluate_claims(final_map50, mean_map50)
    return ReproductionResult(method, describe_data(groups), claims, tables={"Planners": rows}, figures=figures)


def evaluate_claims(final_map50: Mapping[str, float], mean_map50: Mapping[str, float]) -> list[Claim]:
    """Evaluate the paper's claims about both figures.

    Each baseline of Figure 3 changes one variable of the exact plan, so it is compared with that plan.

    Args:
        final_map50: Each planner's mAP50 after its last round.
        mean_map50: Each planner's mAP50, averaged over the mission time.
    """

    def check_more_accurate(planner: str, baseline: str) -> ClaimResult:
        return _check_higher_score("final mAP50", final_map50, planner, baseline)

    def check_converges_faster(planner: str, baseline: str) -> ClaimResult:
        return _check_higher_score("mAP50 over time", mean_map50, planner, baseline)

    most_accurate_baseline = max(FLIGHT_BASELINES, key=final_map50.__getitem__)
    fastest_baseline = max(FLIGHT_BASELINES, key=mean_map50.__getitem__)
    worst_other_baseline = min(
        (label for label in FLIGHT_BASELINES if label != "slow_low"), key=final_map50.__getitem__
    )
    evaluations = {
        "Its plan is more accurate than all five fixed flights.": check_more_accurate("ao", most_accurate_baseline),
        "It converges faster than all five.": check_converges_faster("ao", fastest_baseline),
        "slow_low is the worst.": check_more_accurate(worst_other_baseline, "slow_low"),
        "M = 200 shifts the curve to the right.": check_converges_faster("exact", "M = 200"),
        "M = 100 limits the final accuracy.": check_more_accurate("exact", "M = 100"),
        "Random bandwidth shifts the curve to the right.": check_converges_faster("exact", "random bandwidth"),
    }
    return [Claim(UAV_PAPER, text, evaluation) for text, evaluation in evaluations.items()]


def _check_higher_score(score_name: str, scores: Mapping[str, float], planner: str, baseline: str) -> ClaimResult:
    # The plans of ao and exact are nearly the same, so the difference between their scores is noise.
    noise = max(NOISE_MAP50, abs(scores["ao"] - scores["exact"]))
    return check_above(
        f"{score_name} of {planner} less {baseline}", [scores[planner] - scores[baseline]], 0, noise=noise
    )


def _get_time_limit_min(context: ReproductionContext) -> int:
    return context.select_by_scale(quick=45, full=300)  # the paper's Figure 3 spans 300 minutes


def _compute_mean_map50(run: Result, duration_s: float) -> float:
    """Return the time average of the linearly interpolated mAP50, which starts at 0 and keeps its last value."""
    evaluated_rounds = run.select_rounds_with("map50")
    times_s = np.append(0, evaluated_rounds["mission_time_s"])
    scores = np.append(0, evaluated_rounds["map50"])
    return float(np.interp(np.linspace(0, duration_s, 1000), times_s, scores).mean())


def _build_row(group: Group, planning_result: PlanningResult) -> Row:
    (run,) = group.runs
    evaluation = planning_result.replace_rounds(int(run.final["round"])).evaluation
    return {
        "planner": group.label,
        "p_s": evaluation.plan.sensing_probability,
        "M": evaluation.plan.uavs[0].samples,
        "rounds": evaluation.plan.rounds,
        "minutes": run.final["mission_time_s"] / 60,
        "images trained on": count_trained_images(run),
        "mAP50": run.final["map50"],
        "breaks": format_violated_equations(evaluation),
    }
