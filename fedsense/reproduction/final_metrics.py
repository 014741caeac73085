"""The last-round metrics of a group of runs, by seed. `column` is a column of rounds.csv."""

from fedsense.comparing.groups import Group


def get_final_values(group: Group, column: str) -> list[float]:
    return [run.final[column] for run in group.runs]


def compute_final_differences(group: Group, baseline: Group, column: str) -> list[float]:
    """Return the final value of `group` minus that of `baseline`, for each seed that both have."""
    baseline_by_seed = {run.seed: run.final[column] for run in baseline.runs}
    return [run.final[column] - baseline_by_seed[run.seed] for run in group.runs if run.seed in baseline_by_seed]


def compute_final_percentages(group: Group, baseline: Group, column: str) -> list[float]:
    """Return the final values of `group` as percentages of those of `baseline`, which must have the same seeds."""
    pairs = zip(get_final_values(group, column), get_final_values(baseline, column), strict=True)
    return [100 * value / baseline_value for value, baseline_value in pairs]
