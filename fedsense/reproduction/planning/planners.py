"""Compares the exact planner with the paper's Algorithm 1, by the duration of their missions and their solve time."""

import subprocess
import sys
import time
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fedsense.reproduction.claims import DOCS, UAV_PAPER, Claim, check_above, check_below, check_no_violations
from fedsense.reproduction.context import ReproductionContext
from fedsense.reproduction.planning.synthetic_missions import FIRST_SEED, generate_random_mission
from fedsense.reproduction.result import ReproductionResult, Row, format_median_and_range
from uav.ao import AoPlanner
from uav.mission import Mission
from uav.planning import PlanningResult, load_mission, plan_mission

_UAV_COUNTS = 2, 4, 8
_REFERENCE_REPEAT_COUNT = 5

_plan_sequential = partial(plan_mission, schedule="sequential", apply_training_floor=False)


class _PlannerComparison(NamedTuple):
    """The plans for one mission."""

    exact: PlanningResult
    ao: PlanningResult
    repaired_ao: PlanningResult

    @classmethod
    def from_mission(cls, mission: Mission) -> "_PlannerComparison":
        return cls(
            exact=_plan_sequential(mission),
            ao=_plan_sequential(mission, AoPlanner()),
            repaired_ao=_plan_sequential(mission, AoPlanner(repair_altitude=True)),
        )

    def compute_gap_percent(self, result: PlanningResult) -> float:
        """Return by how much the mission of `result` is longer than the exact planner's."""
        return 100 * (result.evaluation.total_time_s / self.exact.evaluation.total_time_s - 1)


class _ExhaustiveTiming(NamedTuple):
    """The solve time of Algorithm 1 as published, which tries every number of rounds N, and of the exact planner."""

    round_candidate_count: int
    ao_s: float
    exact_s: float

    @classmethod
    def from_mission(cls, mission: Mission) -> "_ExhaustiveTiming":
        ao = _plan_sequential(mission, AoPlanner(stop_early=False))
        return cls(len(ao.evaluation.plan.trace), ao.solve_time_s, _plan_sequential(mission).solve_time_s)

    @property
    def speedup(self) -> float:
        return self.ao_s / self.exact_s


def reproduce(context: ReproductionContext) -> ReproductionResult:
    values = context.load_mission_values()
    seeds = range(FIRST_SEED, FIRST_SEED + context.select_by_scale(quick=3, full=20))
    reference_mission = load_mission(values)
    _PlannerComparison.from_mission(reference_mission)  # a warm-up, so that no solve time includes lazy imports
    random_missions = {
        f"{uav_count} UAVs": [generate_random_mission(uav_count, seed, values) for seed in seeds]
        for uav_count in _UAV_COUNTS
    }
    missions_by_label = {"reference": [reference_mission] * _REFERENCE_REPEAT_COUNT} | random_missions
    comparisons_by_label = {
        label: [_PlannerComparison.from_mission(mission) for mission in missions]
        for label, missions in missions_by_label.items()
    }
    timings = {
        label: _ExhaustiveTiming.from_mission(missions_by_label[label][0])
        for label in context.select_by_scale(quick=["reference"], full=list(missions_by_label))
    }
    large_results = [
        _plan_sequential(generate_random_mission(uav_count, FIRST_SEED, values))
        for uav_count in context.select_by_scale(quick=[100], full=[100, 1000])
    ]
    command_s = median(_time_plan_command_s() for _ in range(context.select_by_scale(quick=1, full=5)))
    random_comparisons = [comparison for label in random_missions for comparison in comparisons_by_label[label]]
    return ReproductionResult(
        f"Both planners under the sequential schedule, by the bound alone as in the paper, on {len(seeds)} fleets of "
        "each size. Times are this machine's.",
        "synthetic fleets: the reference mission with sides of 120 to 320 m, 3 MHz for each UAV and 200 MJ batteries",
        _build_claims(random_comparisons, list(timings.values()), large_results),
        {
            "Planners: medians and ranges": [_build_comparison_row(*item) for item in comparisons_by_label.items()],
            "Every N: Algorithm 1 as published": [_build_timing_row(*item) for item in timings.items()],
            "Large fleets": [
                {"UAVs": len(result.mission.uavs), "exact (s)": result.solve_time_s} for result in large_results
            ],
            "Whole process": [{"fedsense plan (s)": command_s}],
        },
    )


def _build_claims(
    comparisons: list[_PlannerComparison], timings: list[_ExhaustiveTiming], large_results: list[PlanningResult]
) -> list[Claim]:
    gaps_percent = [comparison.compute_gap_percent(comparison.ao) for comparison in comparisons]
    ao_is_optimal = check_below("longer than exact's", gaps_percent, 1, "%")
    exact_is_shorter = check_no_violations("it does", [gap_percent < -1e-4 for gap_percent in gaps_percent])
    exact_solves_faster = check_above("by", [timing.speedup for timing in timings], 1, "×")
    has_violations = [bool(result.evaluation.broken) for result in large_results]
    exact_scales = check_no_violations("plans that break a constraint", has_violations)
    return [
        Claim(UAV_PAPER, "Algorithm 1 finds the global minimum.", ao_is_optimal),
        Claim(DOCS, "exact never flies longer than ao.", exact_is_shorter),
        Claim(DOCS, "exact solves faster than Algorithm 1 as published.", exact_solves_faster),
        Claim(DOCS, "exact plans large fleets.", exact_scales),
    ]


def _build_comparison_row(label: str, comparisons: list[_PlannerComparison]) -> Row:
    gaps_percent = [comparison.compute_gap_percent(comparison.ao) for comparison in comparisons]
    repaired_gaps_percent = [comparison.compute_gap_percent(comparison.repaired_ao) for comparison in comparisons]
    speedups = [comparison.ao.solve_time_s / comparison.exact.solve_time_s for comparison in comparisons]
    return {
        "missions": label,
        "ao flies longer by (%)": format_median_and_range(gaps_percent, ".1f"),
        "with the repair (%)": format_median_and_range(repaired_gaps_percent, ".1f"),
        "exact (ms)": 1000 * median(comparison.exact.solve_time_s for comparison in comparisons),
        "ao (ms)": 1000 * median(comparison.ao.solve_time_s for comparison in comparisons),
        "exact is faster by (×)": format_median_and_range(speedups, ".1f"),
    }


def _build_timing_row(label: str, timing: _ExhaustiveTiming) -> Row:
    return {
        "mission": label,
        "values of N": timing.round_candidate_count,
        "ao (s)": timing.ao_s,
        "exact is faster by (×)": timing.speedup,
    }


def _time_plan_command_s() -> float:
    """Return the wall time of `fedsense plan` in a new process."""
    with TemporaryDirectory() as temp_directory:
        start_s = time.perf_counter()
        subprocess.run([sys.executable, "-m", "fedsense", "plan"], cwd=temp_directory, check=True, capture_output=True)
        return time.perf_counter() - start_s
