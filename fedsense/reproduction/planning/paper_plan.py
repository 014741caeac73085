"""Compares the UAV paper's Figure 1, its two tables and the results of its section V with plans for its mission."""

from typing import Any, NamedTuple

from fedsense.reproduction.claims import (
    DOCS,
    UAV_PAPER,
    Claim,
    ClaimResult,
    check_above,
    check_below,
    check_parameter_table,
    mark_assumed,
)
from fedsense.reproduction.context import NO_TRAINING_FLOOR, ReproductionContext
from fedsense.reproduction.result import ReproductionResult, Row
from uav.baselines import FLIGHT_SETTINGS
from uav.exact import compute_times_by_rounds
from uav.schedules.base import Evaluation
from uav.summary.figures import draw_plan_figure

# The published values, by mission key.
_TABLE_1 = {
    "radio.bandwidth_hz": 6e6,
    "camera.pixels_across": 4000,
    "camera.pixels_along": 3000,
    "compute.cpu_hz": 5e8,
    "flight.min_speed_mps": 0.5,
    "flight.max_speed_mps": 30,
    "flight.min_altitude_m": 8,
    "flight.max_altitude_m": 110,
    "camera.interval_s": 1,
    "radio.transmit_power_w": 5,
    "camera.power_w": 0.5,
    "radio.receive_power_w": 0.5,
    "radio.model_mib": 217.61,
    "radio.downlink_snr_db": 52.5,
    "radio.uplink_snr_db": 78.5,
    "camera.diagonal_fov_deg": 84,
    "compute.cycles_per_sample": 2.5e7,
    "detection.min_probability": 0.84,
    "airframe.energy_budget_j": 3e6,
    "radio.path_loss_exponent": 2.3,
    "compute.capacitance": 1e-28,
}
_PUBLISHED_UAV_COUNT = 2
_TABLE_2 = {  # the speed in m/s and the altitude in m
    "fast_high": (9, 90),
    "fast_low": (9, 30),
    "medium": (5.5, 55),
    "slow_high": (1, 90),
    "slow_low": (1, 25),
}

# Command-line overrides, by label.
PROPOSED_PLANNERS = {"ao": "planner=ao", "exact": "planner=exact"}
FLIGHT_BASELINES = {name: f"planner=fixed_flight planner.setting={name}" for name in FLIGHT_SETTINGS}
ALLOCATION_BASELINES = {
    **{f"M = {samples}": f"planner=fixed_workload planner.samples={samples}" for samples in (100, 150, 200)},
    "random bandwidth": "planner=random_bandwidth",
}
_PLANNERS = {
    **PROPOSED_PLANNERS,
    "ao, with the repair": "planner=ao planner.repair_altitude=true",
    **FLIGHT_BASELINES,
    **ALLOCATION_BASELINES,
}

_PLAN_COLUMNS = "planner", "rounds", "samples", "T_max (s)", "total (s)", "energy of a UAV (MJ)", "p_s", "breaks"


class _PlanRow(NamedTuple):
    """The cells under `_PLAN_COLUMNS`."""

    label: str
    rounds: int
    samples: str | None
    round_time_s: float
    total_time_s: float
    energy_mj: float | None = None
    sensing_probability: float | None = None
    violated_equations: str | None = None


_PUBLISHED_PLAN = _PlanRow("the paper", 40, "120 and 119", 458.96, 18358, 2.98, 0.84, "")


def reproduce(context: ReproductionContext) -> ReproductionResult:
    evaluations = {
        label: context.compute_plan(f"schedule=sequential {NO_TRAINING_FLOOR} {overrides}").evaluation
        for label, overrides in _PLANNERS.items()
    }
    ao = evaluations["ao"]
    table_1 = _build_table_1(context.load_mission_values(), len(ao.fleet))
    table_2 = _build_table_2()
    parameter_claims = [
        Claim(UAV_PAPER, "Table I has the values of our mission.", check_parameter_table(table_1)),
        Claim(UAV_PAPER, "Table II has the values of our fixed flights.", check_parameter_table(table_2)),
    ]
    figure = draw_plan_figure(ao, compute_times_by_rounds(ao.fleet.mission, ao))
    return ReproductionResult(
        "Every planner plans the paper's mission under the sequential schedule, by the bound alone as in the paper. "
        "Both scales are the same.",
        "none; the values that the paper leaves out are assumed",
        parameter_claims + _build_result_claims(evaluations),
        {"Plans": _build_plan_table(evaluations), "Table I": table_1, "Table II": table_2},
        {"Figure 1: a diagram of a round's four phases in the paper; here, Algorithm 1's plan": figure},
    )


def format_violated_equations(evaluation: Evaluation) -> str:
    """Return the equation numbers of the violated constraints, as in "(4), (15)"."""
    equations = sorted({constraint.equation for constraint in evaluation.broken})
    return ", ".join(f"({equation})" for equation in equations)


def _build_result_claims(evaluations: dict[str, Evaluation]) -> list[Claim]:
    exact = evaluations["exact"]
    ao = evaluations["ao"]

    def check_total_gap(description: str, label: str) -> ClaimResult:
        gap_percent = 100 * (evaluations[label].total_time_s / exact.total_time_s - 1)
        return check_below(description, [gap_percent], 1, "%")

    def check_round_gap(label: str, min_percent: float) -> ClaimResult:
        gap_percent = 100 * (evaluations[label].round_time_s / exact.round_time_s - 1)
        return check_above("longer than exact's round", [gap_percent], min_percent, "%")

    fitted_note = "our convergence constants were chosen to give the paper's value"
    probability_margin = abs(ao.plan.sensing_probability - ao.fleet.mission.detection.min_probability)
    image_counts = " and ".join(
        f"{uav_plan.samples} of {image_count:.0f}"
        for uav_plan, image_count in zip(ao.plan.uavs, ao.images_per_sweep, strict=True)
    )
    paper_results = {
        "The optimum has 40 rounds.": mark_assumed(f"{ao.plan.rounds} rounds", fitted_note),
        "The UAVs train on 120 of 227 and 119 of 228 images.": mark_assumed(image_counts, fitted_note),
        "A round takes 458.96 s.": mark_assumed(f"{ao.round_time_s:.1f} s", "the areas' places and (5) are assumed"),
        "A UAV uses 2.98 of its 3 MJ.": mark_assumed(f"{ao.energy_j.max() / 1e6:.2f} MJ", "the airframe is assumed"),
        "The plan lies on the limit p_s,min.": check_below("p_s off the limit", [probability_margin], 0.005),
        "Algorithm 1 finds the global minimum.": check_total_gap("as flown, longer than exact's", "ao"),
        "M = 200 severely prolongs the round.": check_round_gap("M = 200", min_percent=10),
        "Random bandwidth makes a straggler.": check_round_gap("random bandwidth", min_percent=1),
    }
    repair_result = check_total_gap("longer than exact's plan", "ao, with the repair")
    return [
        *(Claim(UAV_PAPER, text, result) for text, result in paper_results.items()),
        Claim(DOCS, "On this mission a repair of the altitude closes Algorithm 1's gap.", repair_result),
    ]


def _build_parameter_row(parameter: str, published: object, actual: object) -> Row:
    return {"parameter": parameter, "the paper": published, "ours": actual}


def _build_table_1(values: dict[str, Any], uav_count: int) -> list[Row]:
    rows = [_build_parameter_row("uavs", _PUBLISHED_UAV_COUNT, uav_count)]
    for key, published in _TABLE_1.items():
        section, name = key.split(".")
        rows.append(_build_parameter_row(key, published, values[section][name]))
    return rows


def _build_table_2() -> list[Row]:
    return [
        _build_parameter_row(f"{name}, {unit}", published, actual)
        for name, published_setting in _TABLE_2.items()
        for unit, published, actual in zip(("m/s", "m"), published_setting, FLIGHT_SETTINGS[name], strict=True)
    ]


def _build_plan_table(evaluations: dict[str, Evaluation]) -> list[Row]:
    ao_plan = evaluations["ao"].plan
    ao_round_s = min(candidate.iterations_s[-1] for candidate in ao_plan.trace if candidate.rounds == ao_plan.rounds)
    rows = [
        _PUBLISHED_PLAN,
        _PlanRow("ao, by its own estimate", ao_plan.rounds, None, ao_round_s, ao_plan.rounds * ao_round_s),
        *(_build_plan_row(label, evaluation) for label, evaluation in evaluations.items()),
    ]
    return [dict(zip(_PLAN_COLUMNS, row, strict=True)) for row in rows]


def _build_plan_row(label: str, evaluation: Evaluation) -> _PlanRow:
    plan = evaluation.plan
    return _PlanRow(
        label=label,
        rounds=plan.rounds,
        samples=" and ".join(str(uav_plan.samples) for uav_plan in plan.uavs),
        round_time_s=evaluation.round_time_s,
        total_time_s=evaluation.total_time_s,
        energy_mj=evaluation.energy_j.max() / 1e6,
        sensing_probability=plan.sensing_probability,
        violated_equations=format_violated_equations(evaluation),
    )
