"""Converts sweep overrides in Hydra's grammar to Optuna distributions."""

from collections.abc import Sequence

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from fedsense.sweeping.request import list_sweep_values
from strategies.errors import BadInputError, convert_input_errors


def split_search_space(overrides: Sequence[Override]) -> tuple[dict[str, BaseDistribution], list[Override]]:
    """Return the distribution of each searched key, and the overrides that apply to every trial.

    `seed` is never searched, since that would only select for noise. Every trial runs with all of its values.
    """
    searched = [override for override in overrides if override.is_sweep_override() and override.key_or_group != "seed"]
    if not searched:
        raise BadInputError("a search needs a key to vary, such as 'train.learning_rate=tag(log,interval(0.01,1))'")
    searched.sort(key=Override.get_key_element)  # makes the samples independent of the argument order
    distributions = {override.get_key_element(): _build_distribution(override) for override in searched}
    return distributions, [override for override in overrides if override.get_key_element() not in distributions]


def _build_distribution(override: Override) -> BaseDistribution:
    sweep = override.value()
    with convert_input_errors(override.key_or_group):
        match sweep:
            case IntervalSweep(start=int(low), end=int(high)):  # from int(interval(…))
                return IntDistribution(low, high, log="log" in sweep.tags)
            case IntervalSweep(start=float(start), end=float(end)):
                return FloatDistribution(start, end, log="log" in sweep.tags)
            case RangeSweep(start=int(first), stop=int(stop), step=int(step)):
                values = range(first, stop, step)
                if not values:
                    raise ValueError("the range is empty")
                low, high = sorted((values[0], values[-1]))
                return IntDistribution(low, high, log="log" in sweep.tags, step=abs(step))
        return CategoricalDistribution(list_sweep_values(override))
