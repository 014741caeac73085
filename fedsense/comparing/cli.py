"""The `fedsense report` command."""

from typing import Annotated

import typer

from fedsense.commands.typer_app import create_app, run_app
from fedsense.comparing import report

_app = create_app()


def run_report_command(arguments: list[str]) -> None:
    """Parse the command-line arguments that follow `fedsense report`, and write the report."""
    run_app(_app, "fedsense report", arguments)


@_app.command()
def _compare_results(
    directories: Annotated[list[str], typer.Argument(metavar="DIRECTORY...")],
    target: Annotated[
        float | None,
        typer.Option(
            metavar="SCORE",
            help="The accuracy or mAP50, from 0 to 1, whose time and energy are reported. "
            "Default: 95% of the best group's final mean, rounded down to two digits.",
        ),
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIRECTORY", help="Output directory. Default: a new one under ./runs.")
    ] = None,
) -> None:
    """Compare runs or plans, grouped by their config differences, with mean and standard deviation over seeds.

    \b
    Each DIRECTORY is a run, a plan, a sweep, or any tree of them.
    The output is one page, CSV tables and PDF figures.

    \b
    Examples:
      fedsense run -m policy=paper,fixed seed=0,1,2 out=runs/policies
      fedsense report runs/policies
      fedsense report runs/policies runs/more --target 0.9 --out paper/figures
    """
    report(*directories, out=out, target=target)
