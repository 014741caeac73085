"""Measures the gain from the continuous schedule and from quantisation, on the reference mission and random fleets."""

from itertools import chain, product
from statistics import median
from typing import Any, NamedTuple

from fedsense.reproduction.claims import DOCS, Claim, check_above, check_below, check_no_violations
from fedsense.reproduction.context import ReproductionContext
from fedsense.reproduction.planning.synthetic_missions import FIRST_SEED, generate_random_mission, override_sections
from fedsense.reproduction.result import ReproductionResult, Row, format_median_and_range
from uav.ao import AoPlanner
from uav.mission import Mission, Schedule
from uav.planning import PlanningResult, plan_mission

_UAV_COUNTS = 2, 4, 8
_WIRE_BITS = 32, 16, 8
_SCHEDULES: tuple[Schedule, ...] = "sequential", "continuous"
_BASELINE_LABEL = "ao, sequential, 32"


class _ScheduleComparison(NamedTuple):
    """The plans for one mission under each schedule, and with no schedule specified."""

    sequential: PlanningResult
    continuous: PlanningResult
    default: PlanningResult

    @classmethod
    def from_mission(cls, mission: Mission, wire_bits: int) -> "_ScheduleComparison":
        return cls(*(plan_mission(mission, None, schedule, wire_bits) for schedule in (*_SCHEDULES, None)))

    @property
    def time_ratio(self) -> float:
        return self.continuous.evaluation.worst_time_s / self.sequential.evaluation.worst_time_s

    @property
    def default_is_fastest(self) -> bool:
        return self.default.evaluation.worst_time_s <= min(result.evaluation.worst_time_s for result in self)

    @property
    def continuous_has_fewer_images(self) -> bool:
        return self.continuous.evaluation.plan.image_count < self.sequential.evaluation.plan.image_count

    @property
    def replay_errors_percent(self) -> list[float]:
        return [100 * result.replay.relative_error for result in (self.sequential, self.continuous) if result.replay]


_ComparisonGroups = dict[tuple[int, int], list[_ScheduleComparison]]  # by (UAV count, wire bits)


def reproduce(context: ReproductionContext) -> ReproductionResult:
    values = context.load_mission_values()
    seeds = range(FIRST_SEED, FIRST_SEED + context.select_by_scale(quick=2, full=20))
    reference_results = _plan_reference_mission(override_sections(values, airframe={"energy_budget_j": None}))
    groups: _ComparisonGroups = {}
    for uav_count, wire_bits in product(_UAV_COUNTS, _WIRE_BITS):
        missions = [generate_random_mission(uav_count, seed, values) for seed in seeds]
        groups[uav_count, wire_bits] = [_ScheduleComparison.from_mission(mission, wire_bits) for mission in missions]
    return ReproductionResult(
        "The continuous schedule beside the sequential one, planned by exact unless ao is named: on the reference "
        f"mission with its energy budget lifted, and on {len(seeds)} fleets of each size. Times are this machine's.",
        "the paper's mission with assumed values, and synthetic fleets",
        _build_claims(reference_results, groups),
        {
            "Reference mission": [_build_plan_row(label, result) for label, result in reference_results.items()],
            "Fleets: medians and ranges, without dropouts": [
                _build_fleet_row(uav_count, wire_bits, comparisons)
                for (uav_count, wire_bits), comparisons in groups.items()
            ],
        },
    )


def _plan_reference_mission(values: dict[str, Any]) -> dict[str, PlanningResult]:
    """Return the plans for each variant of the mission, by label."""
    results = {_BASELINE_LABEL: plan_mission(values, AoPlanner(), "sequential")}
    for schedule, wire_bits in product(_SCHEDULES, _WIRE_BITS):
        results[f"{schedule}, {wire_bits}"] = plan_mission(values, None, schedule, wire_bits)
    results["continuous, 8, no training floor"] = plan_mission(
        values, None, "continuous", 8, apply_training_floor=False
    )
    battery_values = override_sections(values, battery={"capacity_wh": 77})
    for schedule in _SCHEDULES:
        results[f"{schedule}, 8, 77 Wh batteries"] = plan_mission(battery_values, None, schedule, 8)
    return results


def _build_claims(reference_results: dict[str, PlanningResult], groups: _ComparisonGroups) -> list[Claim]:
    baseline_s = reference_results[_BASELINE_LABEL].evaluation.total_time_s
    gain_8_bits = baseline_s / reference_results["continuous, 8"].evaluation.total_time_s
    gain_32_bits = baseline_s / reference_results["continuous, 32"].evaluation.total_time_s
    ratios_8_bits = [comparison.time_ratio for uav_count in _UAV_COUNTS for comparison in groups[uav_count, 8]]
    comparisons = list(chain.from_iterable(groups.values()))
    claim_results = {
        "With 8 bits it is twice as fast as Algorithm 1's plan.": check_above("gain", [gain_8_bits], 2, "×"),
        "In float32 it loses on the paper's mission.": check_below("gain", [gain_32_bits], 1, "×"),
        "With 8 bits it wins on other fleets too.": check_below("continuous ÷ sequential", ratios_8_bits, 1),
        "With no schedule named, the faster is planned.": check_no_violations(
            "it is not", [not comparison.default_is_fastest for comparison in comparisons]
        ),
        "It trains on as many images as the sequential plan.": check_no_violations(
            "it has fewer", [comparison.continuous_has_fewer_images for comparison in comparisons]
        ),
        "A replay takes as long as the plan says.": check_no_violations(
            "off by over 0.1%", [error > 0.1 for error in _list_replay_errors_percent(comparisons)]
        ),
    }
    return [Claim(DOCS, text, result) for text, result in claim_results.items()]


def _list_replay_errors_percent(comparisons: list[_ScheduleComparison]) -> list[float]:
    return [error for comparison in comparisons for error in comparison.replay_errors_percent]


def _build_plan_row(label: str, result: PlanningResult) -> Row:
    evaluation = result.evaluation
    return {
        "schedule, bits": label,
        "N": evaluation.plan.rounds,
        "M": evaluation.plan.uavs[0].samples,
        "images in all": evaluation.plan.image_count,
        "total (s)": evaluation.total_time_s,
        "without dropouts (s)": evaluation.worst_time_s,
        "energy of a UAV (MJ)": evaluation.energy_j.max() / 1e6,
        "solved in (s)": result.solve_time_s,
    }


def _build_fleet_row(uav_count: int, wire_bits: int, comparisons: list[_ScheduleComparison]) -> Row:
    ratios = [comparison.time_ratio for comparison in comparisons]
    return {
        "UAVs": uav_count,
        "bits": wire_bits,
        "continuous ÷ sequential": format_median_and_range(ratios, ".2f"),
        "it loses in": f"{sum(ratio > 1 for ratio in ratios)} of {len(ratios)}",
        "default is the faster": sum(comparison.default_is_fastest for comparison in comparisons),
        "replay off by (%)": max(_list_replay_errors_percent(comparisons), default=None),
        "solve (s)": median(comparison.continuous.solve_time_s for comparison in comparisons),
    }
