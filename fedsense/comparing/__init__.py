"""`fedsense report`: compare runs and plans.

`discovery` finds result directories and `results` reads them. `groups` collects the runs that differ only in their
seed, and `labels` names each group. `comparison` adds the cost to reach a target score. `report_writer` renders the
comparisons with `tables`, `notes`, `figures` and `csv_export`.
"""

from pathlib import Path


def report(*folders: str | Path, out: str | Path | None = None, target: float | None = None) -> Path:
    """Compare runs and plans, as `fedsense report` does, and return the report's directory.

    Args:
        folders: Directories that are searched recursively for runs and plans.
        out: Output directory. The default is a new directory under ./runs.
        target: Accuracy or mAP50 in (0, 1] whose cost is reported. The default is 95% of the best final mean.
    """
    from fedsense.comparing.report_writer import write_report  # a lazy import keeps `--help` fast

    return write_report(folders, out, target)
