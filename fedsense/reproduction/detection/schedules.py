"""Compares mAP50 against mission time for the paper's schedule in float32 and the continuous schedule in 8 bits."""

from collections.abc import Mapping

from fedsense.comparing.curve_plots import plot_curves
from fedsense.comparing.groups import Group
from fedsense.comparing.quantities import MAP50, MISSION_TIME
from fedsense.reproduction.claims import DOCS, Claim, check_above, check_below
from fedsense.reproduction.context import NO_TRAINING_FLOOR, ReproductionContext, RunVariant
from fedsense.reproduction.detection.common import (
    NOISE_MAP50,
    build_run_rows,
    describe_data,
    get_scenario_overrides,
)
from fedsense.reproduction.final_metrics import compute_final_differences, compute_final_percentages
from fedsense.reproduction.result import ReproductionResult

_SEQUENTIAL_LABEL = "sequential, 32 bits"
_CONTINUOUS_LABEL = "continuous, 8 bits"
_NO_FLOOR_LABEL = "continuous, 8 bits, no training floor"
_CONTINUOUS_OVERRIDES = "schedule=continuous wire_bits=8"

# The quick scale uses only the first seed of each.
_VARIANTS = {
    _SEQUENTIAL_LABEL: RunVariant("schedule=sequential wire_bits=32", [0, 1]),
    _CONTINUOUS_LABEL: RunVariant(_CONTINUOUS_OVERRIDES, [0, 1]),
    "sequential, 8 bits": RunVariant("schedule=sequential wire_bits=8", [0]),
    "continuous, 8 bits, down to 8 m": RunVariant(f"{_CONTINUOUS_OVERRIDES} mission.flight.min_altitude_m=8", [0, 1]),
    _NO_FLOOR_LABEL: RunVariant(f"{_CONTINUOUS_OVERRIDES} mission=paper {NO_TRAINING_FLOOR}", [0]),
}


def build_variants(context: ReproductionContext) -> dict[str, RunVariant]:
    scenario_overrides = get_scenario_overrides(context, quick="rounds=7 eval_every=2", full="eval_every=4")
    return {
        label: RunVariant(f"{scenario_overrides} {overrides}", context.select_by_scale(quick=seeds[:1], full=seeds))
        for label, (overrides, seeds) in _VARIANTS.items()
    }


def reproduce(context: ReproductionContext) -> ReproductionResult:
    groups = context.run_variants(build_variants(context))
    extent = context.select_by_scale(quick="the first rounds of its own exact plan", full="its own exact plan")
    method = (
        f"Each schedule flies {extent} for mission=aerial. The last three set-ups each change one thing in the second."
    )
    figure = plot_curves([groups[_SEQUENTIAL_LABEL], groups[_CONTINUOUS_LABEL]], MISSION_TIME, MAP50)[0]
    return ReproductionResult(
        method,
        describe_data(groups),
        _evaluate_claims(groups),
        tables={"Schedules": build_run_rows(groups)},
        figures={"mAP50 against mission time": figure},
    )


def _evaluate_claims(groups: Mapping[str, Group]) -> list[Claim]:
    sequential = groups[_SEQUENTIAL_LABEL]
    continuous = groups[_CONTINUOUS_LABEL]
    time_percentages = compute_final_percentages(continuous, sequential, "mission_time_s")
    continuous_map50_losses = compute_final_differences(sequential, continuous, "map50")
    no_floor_map50_losses = compute_final_differences(continuous, groups[_NO_FLOOR_LABEL], "map50")
    return [
        Claim(
            DOCS,
            "The continuous mission in 8 bits takes under half the time.",
            check_below("share", time_percentages, 50, "%"),
        ),
        Claim(
            DOCS,
            "It ends about as accurate.",
            check_below("mAP50 lost", continuous_map50_losses, 0.06, noise=NOISE_MAP50),
        ),
        Claim(
            DOCS,
            "Half the images a round cost accuracy, though the bound allows them.",
            check_above("mAP50 lost", no_floor_map50_losses, 0, noise=NOISE_MAP50),
        ),
    ]
