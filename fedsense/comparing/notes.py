"""Generates the notes that qualify a comparison: excluded runs, and differences that affect comparability."""

from collections.abc import Iterator, Sequence

from fedsense.comparing.comparison import Comparison
from fedsense.comparing.groups import Group, group_by
from fedsense.comparing.results import Result

_MAX_LISTED_NAMES = 3


def generate_notes(comparison: Comparison) -> Iterator[str]:
    """Yield the text of each note that applies to `comparison`."""
    groups = comparison.groups
    if groups[0].implied_tokens:
        yield f"Unless a label says otherwise: {' '.join(groups[0].implied_tokens)}."
    yield from _describe_unfinished_runs(comparison.runs)
    yield from _describe_duplicate_runs(groups, comparison.result_type.primary_quantity.column)
    seed_sets = {tuple(run.seed for run in group.completed_runs) for group in groups if group.completed_runs}
    if len(seed_sets) > 1:
        yield "The groups' means are not all over the same seeds."
    code_versions = list(dict.fromkeys(run.code_fingerprint[:8] for run in comparison.runs))
    if len(code_versions) > 1:
        yield (
            f"The runs come from {len(code_versions)} versions of the code ({_format_names(code_versions)}), "
            "which are never averaged."
        )
    yield from _describe_inputs(groups)
    yield from _describe_package_versions(comparison.runs)
    yield from _describe_warnings(groups)
    plotted_count = len(comparison.select_plotted_groups())
    if plotted_count < len(groups):
        yield f"The figures show the best {plotted_count} groups. The page's tables and the CSV files have all."
    if comparison.result_type.score:
        yield from _describe_evaluations(groups, comparison.result_type.score.column)


def _describe_unfinished_runs(runs: Sequence[Result]) -> Iterator[str]:
    unfinished_runs = [run for run in runs if run.status != "completed"]
    for status_runs in group_by(unfinished_runs, lambda run: run.status):
        status = status_runs[0].status
        effect = "Excluded from the means"
        if status == "diverged":
            effect = "Excluded from the final means, which biases their groups upward, but counted for the target"
        yield f"{effect}: {len(status_runs)} {status} ({_format_directories(status_runs)})."


def _describe_duplicate_runs(groups: Sequence[Group], column: str) -> Iterator[str]:
    duplicate_runs = []
    inconsistent_runs = []
    for group in groups:
        values_by_seed = {run.seed: run.final[column] for run in group.completed_runs}
        for run in group.duplicate_runs:
            duplicate_runs.append(run)
            if run.status == "completed" and run.final[column] != values_by_seed.get(run.seed):
                inconsistent_runs.append(run)
    if duplicate_runs:
        yield (
            "A seed counts once, by its latest finished run. "
            f"Excluded: {len(duplicate_runs)} more ({_format_directories(duplicate_runs)})."
        )
    if inconsistent_runs:
        yield (
            f"Of those, {len(inconsistent_runs)} ended with another result than the run that counts "
            f"({_format_directories(inconsistent_runs)})."
        )


def _describe_inputs(groups: Sequence[Group]) -> Iterator[str]:
    labelled_groups = [group for group in groups if "inputs" in group.label_sections]
    if labelled_groups:
        latest_group = max(labelled_groups, key=lambda group: max(run.modified_s for run in group.runs))
        yield (
            "The content of an input differs between runs, which are never averaged. Its fingerprint follows the @; "
            f"the latest run has {latest_group.label_sections['inputs']}."
        )
    if any("preparation_version" in group.label_sections for group in groups):
        yield "Runs with different values of preparation_version may have other features or labels from the same file."


def _describe_package_versions(runs: Sequence[Result]) -> Iterator[str]:
    for package in sorted({package for run in runs for package in run.package_versions}):
        versions = sorted({run.package_versions[package] for run in runs if package in run.package_versions})
        if len(versions) > 1:
            yield f"The runs used different versions of {package}: {_format_names(versions)}."


def _describe_warnings(groups: Sequence[Group]) -> Iterator[str]:
    for warning in sorted({warning for group in groups for run in group.runs for warning in run.warnings}):
        labels = [group.label for group in groups if any(warning in run.warnings for run in group.runs)]
        affected_groups = "every group" if len(labels) == len(groups) else _format_names(labels)
        yield f"{warning}: {affected_groups}."


def _describe_evaluations(groups: Sequence[Group], score_column: str) -> Iterator[str]:
    if len({run.evaluated_on for group in groups for run in group.runs}) > 1:
        yield "Some groups are scored on test data and some on validation data, so their scores are not comparable."
    # A schedule is the sequence of rounds at which a run was evaluated.
    schedules_by_group = {
        group: {tuple(run.select_rounds_with(score_column)["round"]) for run in group.completed_runs}
        for group in groups
    }
    labels = [group.label for group in groups if len(schedules_by_group[group]) > 1]
    if labels:
        yield (
            "Seeds differ in length or in the rounds evaluated, and a curve has those they share: "
            f"{_format_names(labels)}."
        )
    schedules = {schedule for group_schedules in schedules_by_group.values() for schedule in group_schedules}
    # A run's last round is always evaluated, so it does not indicate the evaluation interval.
    periodic_rounds = {round_number for schedule in schedules for round_number in schedule[:-1]}
    if any(skipped < schedule[-1] for schedule in schedules for skipped in periodic_rounds.difference(schedule)):
        yield "The runs were evaluated at different rounds. One that is evaluated less often meets a target later."


def _format_directories(runs: Sequence[Result]) -> str:
    return _format_names(["/".join(run.path.parts[-2:]) for run in runs])


def _format_names(names: Sequence[str]) -> str:
    text = "; ".join(names[:_MAX_LISTED_NAMES])
    if len(names) > _MAX_LISTED_NAMES:
        text += f"; and {len(names) - _MAX_LISTED_NAMES} more"
    return text
