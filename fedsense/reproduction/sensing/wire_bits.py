"""Compares a sensing run's accuracy and traffic with updates of 32, 16 and 8 bits."""

from statistics import median
from typing import Literal

from fedsense.comparing.groups import Group
from fedsense.reproduction.claims import DOCS, Claim, check_below
from fedsense.reproduction.context import ReproductionContext, RunVariant
from fedsense.reproduction.final_metrics import get_final_values
from fedsense.reproduction.result import ReproductionResult, Row
from fedsense.reproduction.sensing.common import (
    build_metric_columns,
    check_accuracy_loss,
    describe_data,
    get_scenario_overrides,
    get_seeds,
)

_MAX_TRAFFIC_PERCENT = {"16": 55, "8": 30}  # of the bytes sent at 32 bits


def build_variants(context: ReproductionContext) -> dict[str, RunVariant]:
    return {
        bits: RunVariant(f"{get_scenario_overrides(context)} wire_bits={bits} eval_every=0", get_seeds(context))
        for bits in ("32", "16", "8")
    }


def reproduce(context: ReproductionContext) -> ReproductionResult:
    groups = context.run_variants(build_variants(context))
    reference = groups["32"]
    claims = []
    for bits, max_percent in _MAX_TRAFFIC_PERCENT.items():
        evaluation = check_accuracy_loss(context, "lost", groups[bits], reference, max_loss_points=0.5)
        claims.append(Claim(DOCS, f"{bits} bits cost hardly any accuracy.", evaluation))

        traffic_percent = 100 * _compute_median_mib(groups[bits], "sent") / _compute_median_mib(reference, "sent")
        evaluation = check_below("share", [traffic_percent], max_percent, "%")
        claims.append(Claim(DOCS, f"They send little more than {bits}/32 of the bytes.", evaluation))
    seed_count = len(get_seeds(context))
    method = f"The paper's policy with {seed_count} seeds. The runs share the cores, so their times are rough."
    rows = [_build_row(bits, group) for bits, group in groups.items()]
    return ReproductionResult(method, describe_data(groups), claims, tables={"Wire bits": rows})


def _compute_median_mib(group: Group, direction: Literal["sent", "received"]) -> float:
    """Return the median over the seeds of a run's total traffic."""
    return median(float(run.rounds[f"{direction}_bytes"][-1]) for run in group.runs) / 2**20


def _build_row(bits: str, group: Group) -> Row:
    return {
        "wire_bits": bits,
        **build_metric_columns(group),
        "received (MiB)": _compute_median_mib(group, "received"),
        "sent (MiB)": _compute_median_mib(group, "sent"),
        "time of the rounds (s)": median(get_final_values(group, "wall_s")),
    }
