"""Settings and accuracy statistics that the sensing targets share."""

from collections.abc import Mapping
from statistics import fmean

from fedsense.comparing.groups import Group
from fedsense.reproduction.claims import ClaimResult, check_above, check_below
from fedsense.reproduction.context import ReproductionContext
from fedsense.reproduction.final_metrics import compute_final_differences, get_final_values
from fedsense.reproduction.result import Row

QUICK_ROUNDS = "rounds=40"
_POINTS_UNIT = " points"  # percentage points of accuracy


def get_scenario_overrides(context: ReproductionContext) -> str:
    return context.select_by_scale(quick=f"scenario=digits {QUICK_ROUNDS} eval_every=5", full="scenario=mnist")


def get_seeds(context: ReproductionContext) -> range:
    return range(context.select_by_scale(quick=2, full=3))


def get_accuracies_percent(group: Group) -> list[float]:
    """Return the final accuracy of each seed."""
    return [100 * accuracy for accuracy in get_final_values(group, "accuracy")]


def check_more_accurate(context: ReproductionContext, group: Group, baseline: Group) -> ClaimResult:
    """Check the claim that `group` ends with a higher accuracy than `baseline`."""
    gains_points = _compute_differences_points(group, baseline)
    return check_above("ahead by", gains_points, 0, _POINTS_UNIT, _get_noise_points(context))


def check_accuracy_loss(
    context: ReproductionContext, quantity: str, group: Group, reference: Group, max_loss_points: float
) -> ClaimResult:
    """Check the claim that `group` ends less than `max_loss_points` of accuracy below `reference`."""
    losses_points = _compute_differences_points(reference, group)
    return check_below(quantity, losses_points, max_loss_points, _POINTS_UNIT, _get_noise_points(context))


def build_metric_columns(group: Group) -> Row:
    """Return the table columns for a group's final accuracy and sensing energy."""
    accuracies_percent = get_accuracies_percent(group)
    return {
        "accuracy (%)": fmean(accuracies_percent),
        "by seed (%)": ", ".join(f"{accuracy:.2f}" for accuracy in accuracies_percent),
        "energy (J)": fmean(get_final_values(group, "energy_j")),
    }


def describe_data(groups: Mapping[str, Group]) -> str:
    run = next(iter(groups.values())).runs[0]
    dataset_name = run.settings["data._target_"].rpartition(".")[2]
    return f"{dataset_name}, with simulated noise; {run.final['round']:.0f} rounds, scored on {run.evaluated_on} data"


def _compute_differences_points(group: Group, baseline: Group) -> list[float]:
    return [100 * difference for difference in compute_final_differences(group, baseline, "accuracy")]


def _get_noise_points(context: ReproductionContext) -> float:
    """Return roughly the standard error of an accuracy of 95% on 1,000 test digits, or of 97% on 10,000."""
    return context.select_by_scale(quick=0.7, full=0.2)
