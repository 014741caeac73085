"""The `fedsense` command: selects a subcommand, and converts its errors to exit statuses.

`run`, `plan` and `profile` are parsed by Hydra, and `report`, `reproduce` and `fleet` by Typer. This module imports
only the standard library: `doctor` must start where libraries are missing, and importing Typer would take longer than
all of `fedsense --help`.
"""

import argparse
import io
import os
import signal
import sys

from fedsense.commands.usage import format_hydra_usage, format_overview
from strategies.common.gc_tuning import raise_gc_threshold

_HYDRA_COMMANDS = ("run", "plan", "profile")


def main() -> None:
    command = _parse_command(sys.argv[1:2])
    arguments = sys.argv[2:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal can encode ≥ and ≤
    if command in _HYDRA_COMMANDS and arguments in (["-h"], ["--help"]):
        print(format_hydra_usage(command))
        return
    if command == "doctor":
        from fedsense.doctor.cli import main as run_doctor

        sys.exit(run_doctor(arguments))

    raise_gc_threshold()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a terminated run then records its status too
    try:
        _run_command(command, arguments)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    except Exception as error:
        from server_app.reports.escaping import escape_control_characters
        from strategies.errors import RunError  # loads Hydra and pydantic, which a command's --help does not need

        if not isinstance(error, RunError):
            raise
        print(f"error: {escape_control_characters(error)}", file=sys.stderr)
        sys.exit(error.exit_status)


def _parse_command(arguments: list[str]) -> str:
    """Return the subcommand's name. Exit after --help, --version or a usage error."""
    parser = argparse.ArgumentParser(
        prog="fedsense",
        description="Federated learning where data must first be sensed, at a cost.",
        epilog=format_overview(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="show the version and exit")
    parser.add_argument(
        "command",
        choices=[*_HYDRA_COMMANDS, "report", "reproduce", "fleet", "doctor"],
        help="train, plan a mission, profile a detector, compare runs, reproduce the papers, deploy, check a machine",
    )
    return str(parser.parse_args(arguments).command)


class _PrintVersion(argparse.Action):
    """Unlike argparse's "version" action, this reads the package metadata only if the flag is given."""

    def __call__(self, parser: argparse.ArgumentParser, *_arguments: object, **_options: object) -> None:
        from importlib.metadata import version

        print(version("fedsense"))
        parser.exit()


def _run_command(command: str, arguments: list[str]) -> None:
    if command == "fleet":
        from fedsense.deployment.cli import run_fleet_command

        run_fleet_command(arguments)
    elif command == "report":
        from fedsense.comparing.cli import run_report_command

        run_report_command(arguments)
    elif command == "reproduce":
        from fedsense.reproduction.cli import run_reproduce_command

        run_reproduce_command(arguments)
    else:
        from fedsense.commands.hydra_entry import run_hydra_command

        run_hydra_command(command, arguments)
