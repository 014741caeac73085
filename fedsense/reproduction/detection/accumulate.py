"""Compares mAP50 against mission time for the paper's algorithm and the accumulate schedule."""

from collections.abc import Mapping
from statistics import fmean

from fedsense.comparing.curve_plots import plot_curves
from fedsense.comparing.groups import Group
from fedsense.comparing.quantities import MAP50, Quantity
from fedsense.reproduction.claims import DOCS, Claim, check_above, check_below
from fedsense.reproduction.context import ReproductionContext, RunVariant
from fedsense.reproduction.detection.common import build_run_rows, describe_data, get_scenario_overrides
from fedsense.reproduction.final_metrics import get_final_values
from fedsense.reproduction.result import ReproductionResult

_PAPER_LABEL = "the paper's algorithm"
_ACCUMULATE_LABEL = "accumulate, 8 bits"
_LONGER_LABEL = "the same, trained longer"
_FEW_ROUNDS_LABEL = "sequential, 8 bits, as few rounds"

_ACCUMULATE_OVERRIDES = "schedule=accumulate wire_bits=8"
_MISSION_TIME = Quantity("mission_time_s", "mission time", "s")


def build_variants(context: ReproductionContext) -> dict[str, RunVariant]:
    """Return the variants. At the full scale the last has the rounds and the workload of the second's plan."""
    scenario = get_scenario_overrides(context, quick="eval_every=2", full="eval_every=2")
    paper = context.select_by_scale(quick="rounds=8", full="eval_every=5")
    accumulate = context.select_by_scale(quick=_format_amounts(4, 1600, 200), full="eval_every=1")
    longer = context.select_by_scale(quick=_format_amounts(6, 3200, 300), full=_format_amounts(20, 24_000, 300))
    few_rounds = context.select_by_scale(quick="rounds=4 planner.samples=200", full="rounds=9 planner.samples=529")
    seeds = context.select_by_scale(quick=[0], full=[0, 1, 2])
    return {
        _PAPER_LABEL: RunVariant(f"{scenario} schedule=sequential planner=ao {paper}", seeds),
        _ACCUMULATE_LABEL: RunVariant(f"{scenario} {_ACCUMULATE_OVERRIDES} {accumulate}", seeds),
        _LONGER_LABEL: RunVariant(f"{scenario} {_ACCUMULATE_OVERRIDES} {longer}", [0]),
        _FEW_ROUNDS_LABEL: RunVariant(
            f"{scenario} schedule=sequential wire_bits=8 planner=fixed_workload {few_rounds}", [0]
        ),
    }


def reproduce(context: ReproductionContext) -> ReproductionResult:
    groups = context.run_variants(build_variants(context))
    extent = context.select_by_scale(quick="a fifth of its plan's training", full="its own plan")
    method = (
        f"Each set-up flies mission=aerial with {extent}. The last separates the gain of landing from that of fewer "
        "rounds and smaller messages; it trains on more images in a round than one sweep has, which violates (6)."
    )
    plotted_groups = [groups[label] for label in (_PAPER_LABEL, _ACCUMULATE_LABEL, _LONGER_LABEL)]
    return ReproductionResult(
        method,
        describe_data(groups),
        _evaluate_claims(groups),
        tables={"Schedules": build_run_rows(groups)},
        figures={"mAP50 against mission time": plot_curves(plotted_groups, _MISSION_TIME, MAP50)[0]},
    )


def _format_amounts(rounds: int, trained_images: int, stored_images: int) -> str:
    amounts = {"rounds": rounds, "trained_images": trained_images, "stored_images": stored_images}
    return " ".join(f"++mission.accumulation.{key}={value}" for key, value in amounts.items())


def _evaluate_claims(groups: Mapping[str, Group]) -> list[Claim]:
    accumulate = groups[_ACCUMULATE_LABEL]
    longer = groups[_LONGER_LABEL]
    map50_loss = fmean(get_final_values(groups[_PAPER_LABEL], "map50")) - fmean(get_final_values(accumulate, "map50"))
    energies_mj = [run.final["energy_j"] / int(run.settings["devices"]) / 1e6 for run in accumulate.runs]
    return [
        Claim(
            DOCS,
            "The accumulate mission takes at most 1,000 s.",
            check_below("time", get_final_values(accumulate, "mission_time_s"), 1000, " s"),
        ),
        Claim(DOCS, "It takes at most 0.1 MJ a UAV.", check_below("energy", energies_mj, 0.1, " MJ")),
        Claim(
            DOCS,
            "In the mean it ends about as accurate as the paper's algorithm.",
            check_below("mAP50 lost", [map50_loss], 0.02),
        ),
        Claim(
            DOCS,
            "Longer training on the pad raises the score.",
            check_above("mAP50 gained", [longer.runs[0].final["map50"] - accumulate.runs[0].final["map50"]], 0),
        ),
    ]
