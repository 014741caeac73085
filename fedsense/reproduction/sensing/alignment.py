"""Compares two rules for choosing a sensor: the lowest measured alignment κ, and the lowest tr(Σ).

The sensor with the lowest tr(Σ) is the wrong choice in the first fleet, and the right one in the second.
"""

from itertools import product
from statistics import fmean

import polars as pl

from fedsense.comparing.groups import Group
from fedsense.comparing.results import Result
from fedsense.reproduction.claims import DOCS, SENSING_PAPER, Claim
from fedsense.reproduction.context import ReproductionContext, RunVariant
from fedsense.reproduction.final_metrics import get_final_values
from fedsense.reproduction.result import ReproductionResult, Row
from fedsense.reproduction.sensing.common import (
    QUICK_ROUNDS,
    build_metric_columns,
    check_more_accurate,
    describe_data,
    get_seeds,
)
from server_app.output.directory import DEVICES_FILE

# A fleet is named after its sensor with the lowest tr(Σ).
_FLEET_OVERRIDES = {
    "smooth": "",
    "grainy": "fleet.modalities.smooth.noise_figure=6 fleet.modalities.grainy.noise_figure=4",
}
_POLICY_OVERRIDES = {
    "trace": "policy.alignment=trace",
    "measured": "",
    "measured on 100 J": "policy.energy_j=100",
    "fixed": "policy=fixed",
}


def build_variants(context: ReproductionContext) -> dict[str, RunVariant]:
    scale_overrides = context.select_by_scale(quick=f"{QUICK_ROUNDS} eval_every=0", full="")
    base_overrides = f"scenario=structured_noise theory.points=0 {scale_overrides}"
    variants = {}
    for fleet, policy in product(_FLEET_OVERRIDES, _POLICY_OVERRIDES):
        overrides = f"{base_overrides} {_FLEET_OVERRIDES[fleet]} {_POLICY_OVERRIDES[policy]}"
        variants[f"{fleet} {policy}"] = RunVariant(overrides, get_seeds(context))
    return variants


def reproduce(context: ReproductionContext) -> ReproductionResult:
    groups = context.run_variants(build_variants(context))
    claims = [
        Claim(
            SENSING_PAPER,
            "The best modality has the least alignment, not the least noise.",
            check_more_accurate(context, groups["smooth measured"], groups["smooth trace"]),
        ),
        Claim(
            DOCS,
            "Measuring wins on a quarter of the energy.",
            check_more_accurate(context, groups["smooth measured on 100 J"], groups["smooth trace"]),
        ),
        Claim(
            DOCS,
            "Where the trace is right, measuring costs accuracy.",
            check_more_accurate(context, groups["grainy trace"], groups["grainy measured"]),
        ),
    ]
    rows = [
        _build_row(fleet, policy, groups[f"{fleet} {policy}"])
        for fleet, policy in product(_FLEET_OVERRIDES, _POLICY_OVERRIDES)
    ]
    method = (
        f"policy=budget with 400 J unless another is named, as means of {len(get_seeds(context))} seeds. The second "
        "fleet swaps the noise figures of smooth and grainy. The runs share the cores, so their times are rough."
    )
    data_description = f"synthetic sensors, made so that tr(Σ) misleads in the first fleet; {describe_data(groups)}"
    return ReproductionResult(method, data_description, claims, tables={"Alignment": rows})


def _build_row(fleet: str, policy: str, group: Group) -> Row:
    modalities = {_find_most_used_modality(run) for run in group.runs}
    return {
        "lowest tr(Σ)": fleet,
        "policy": policy,
        "main sensor": ", ".join(sorted(modalities)),
        **build_metric_columns(group),
        "time (s)": fmean(get_final_values(group, "wall_s")),
    }


def _find_most_used_modality(run: Result) -> str:
    sample_counts = pl.read_csv(run.path / DEVICES_FILE).group_by("modality").agg(pl.sum("samples"))
    return str(sample_counts.sort("samples")["modality"][-1])
