"""Parses Hydra overrides, and quotes those that are paths."""

import re
import shlex
from collections.abc import Sequence

PATH_KEYS = (
    "out",
    "resume",
    "data.root",
    "data.test",
    "model.checkpoint",
    "partition.table",
    "measurements",
    "runs",
    "mission.ground.file",
    "mission.ground.elevation_file",
)
_OVERRIDE_START = re.compile(r"~|\+*\w[\w./@-]*=")
# `$` would start an interpolation, and an unquoted comma a sweep.
_SINGLE_VALUE_OVERRIDE = re.compile(
    r"""\+*(?P<key>[\w.]+)=(?:'(?P<single_quoted>[^'$]*)'|"(?P<double_quoted>[^'"$]*)"|(?P<unquoted>[^'"$,]*))"""
)


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split a command line into its overrides, with their paths quoted, and its flags with their values."""
    overrides = [quote_path_override(argument) for argument in arguments if _OVERRIDE_START.match(argument)]
    flags = [argument for argument in arguments if not _OVERRIDE_START.match(argument)]
    return overrides, flags


def split_overrides(line: str) -> list[str]:
    """Split `line` as a shell would, but keep backslashes, which belong to Windows paths and to Hydra's syntax."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    lexer.escape = ""
    lexer.commenters = ""
    return list(lexer)


def get_override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def parse_path_override(override: str) -> tuple[str, str] | None:
    """Return the key and the path, or None unless `override` sets one of PATH_KEYS to a single literal value."""
    match = _SINGLE_VALUE_OVERRIDE.fullmatch(override)
    if not match or match["key"] not in PATH_KEYS or match["unquoted"] == "null":
        return None
    path = match["single_quoted"] or match["double_quoted"] or match["unquoted"] or ""
    return match["key"], path


def quote_path(path: object) -> str:
    """Quote `path` for Hydra. Trailing backslashes are doubled, since they would escape the closing quote."""
    escaped_path = re.sub(r"(\\+)$", r"\1\1", str(path))
    return f"'{escaped_path}'"


def quote_path_override(override: str) -> str:
    """Quote the value of `override` if it is a path.

    Hydra would otherwise parse the directory 0.10 as the number 0.1, and reject brackets and accents.
    """
    parsed = parse_path_override(override)
    if parsed is None:
        return override
    _, path = parsed
    prefixed_key = override.partition("=")[0]
    return f"{prefixed_key}={quote_path(path)}"
