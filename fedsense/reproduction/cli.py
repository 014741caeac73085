"""The `fedsense reproduce` command."""

from pathlib import Path
from typing import Annotated

import typer

from fedsense.commands.typer_app import create_app, run_app
from fedsense.reproduction.registry import TARGETS, Scale, format_target_list

_app = create_app()


def run_reproduce_command(arguments: list[str]) -> None:
    """Parse the arguments that follow `fedsense reproduce`, and run the targets. Without arguments, list them."""
    if arguments:
        run_app(_app, "fedsense reproduce", arguments)
    else:
        print(format_target_list())


@_app.command()
def _reproduce_results(
    context: typer.Context,
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[NAME]... [KEY=VALUE]...")] = None,
    scale: Annotated[Scale, typer.Option(help="The documented results use full.")] = "quick",
    out: Annotated[str, typer.Option(metavar="DIRECTORY", help="Output directory.")] = "runs/reproduce",
) -> None:
    """Reproduce figures and tables of the papers and the docs, and evaluate their claims.

    Each NAME is a target, and each KEY=VALUE is an override for its runs.

    \b
    Examples:
      fedsense reproduce                  list the targets and their run times
      fedsense reproduce paper-plan
      fedsense reproduce all
      fedsense reproduce figure-1 --scale full data.download=true
    """
    overrides = [argument for argument in arguments or [] if "=" in argument]
    names = [argument for argument in arguments or [] if "=" not in argument]
    valid_names = ["all", *TARGETS]
    for name in names:
        if name not in valid_names:
            context.fail(f"there is no target {name}; choose from {', '.join(valid_names)}")
    if not names:
        context.fail(f"name a target: {', '.join(valid_names)}")
    if not out:
        context.fail("--out is empty")

    from fedsense.reproduction.runner import reproduce_targets  # loads Hydra and Matplotlib

    target_names = list(TARGETS if "all" in names else dict.fromkeys(names))
    reproduce_targets(target_names, scale, Path(out).expanduser(), overrides)
