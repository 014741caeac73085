"""Repeats the sweep on validation data that chose the default learning rate η and sensitivity β."""

from itertools import product
from statistics import fmean

from fedsense.reproduction.claims import DOCS, Claim
from fedsense.reproduction.context import ReproductionContext, RunVariant
from fedsense.reproduction.final_metrics import get_final_values
from fedsense.reproduction.result import ReproductionResult
from fedsense.reproduction.sensing.common import (
    build_metric_columns,
    check_accuracy_loss,
    describe_data,
    get_scenario_overrides,
)
from server_app.config.composition import compose_config

_LEARNING_RATES = (0.1, 0.15, 0.2)
_SENSITIVITIES = (0.3, 1, 3)


def build_variants(context: ReproductionContext) -> dict[str, RunVariant]:
    seeds = context.select_by_scale(quick=[10, 11], full=[10, 11, 12])
    variants = {}
    for partition, learning_rate, sensitivity in product(_get_partitions(context), _LEARNING_RATES, _SENSITIVITIES):
        overrides = (
            f"{get_scenario_overrides(context)} validation=true eval_every=0 partition={partition} "
            f"train.learning_rate={learning_rate} policy.sensitivity={sensitivity}"
        )
        variants[_format_label(partition, learning_rate, sensitivity)] = RunVariant(overrides, seeds)
    return variants


def reproduce(context: ReproductionContext) -> ReproductionResult:
    groups = context.run_variants(build_variants(context))
    default_config = compose_config([])
    claims = []
    for partition in _get_partitions(context):
        default_label = _format_label(partition, default_config.train.learning_rate, default_config.policy.sensitivity)
        other_groups = [
            group for label, group in groups.items() if label.startswith(partition) and label != default_label
        ]
        best = max(other_groups, key=lambda group: fmean(get_final_values(group, "accuracy")))
        evaluation = check_accuracy_loss(
            context, f"behind {best.label} by", groups[default_label], reference=best, max_loss_points=0.5
        )
        claims.append(Claim(DOCS, f"The default, {default_label}, ties for the best accuracy.", evaluation))
    method = "The paper's policy over the learning rate η and the sensitivity β, with seeds from 10 up."
    rows = [{"setting": label} | build_metric_columns(group) for label, group in groups.items()]
    return ReproductionResult(method, describe_data(groups), claims, tables={"Defaults": rows})


def _get_partitions(context: ReproductionContext) -> list[str]:
    return context.select_by_scale(quick=["iid"], full=["iid", "dirichlet"])


def _format_label(partition: str, learning_rate: float, sensitivity: float) -> str:
    return f"{partition}, η {learning_rate:g}, β {sensitivity:g}"
