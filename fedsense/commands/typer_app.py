"""Creates and runs the Typer apps of `fedsense report`, `fedsense reproduce` and `fedsense fleet`."""

import sys

import click
import typer


def create_app(description: str | None = None) -> typer.Typer:
    """Return an app that accepts `-h` as well as `--help`.

    A command's docstring is its help, where `\\b` preserves the line breaks of a paragraph. Describe positional
    arguments there too: Typer 0.20 loses their `help` with Click 8.5.
    """
    return typer.Typer(help=description, add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})


def run_app(app: typer.Typer, program_name: str, arguments: list[str]) -> None:
    """Parse `arguments` and run the command. Exit with status 0 after --help, and with 2 after a usage error.

    Other exceptions propagate to `fedsense.cli.main`. Calling `app` itself would turn a KeyboardInterrupt into exit
    status 130, and hide the traceback of an EOFError.
    """
    command = typer.main.get_command(app)
    try:
        with command.make_context(program_name, list(arguments)) as context:
            command.invoke(context)
    except click.UsageError as error:
        error.show()
        sys.exit(error.exit_code)
    except typer.Exit as request:
        sys.exit(request.exit_code)
