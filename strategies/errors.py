"""Errors that users see as a short message without a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, InstantiationException
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError
from pydantic_core import ErrorDetails
from yaml import YAMLError

CONFIG_ERRORS = (HydraException, OmegaConfBaseException, YAMLError)

# Hydra has no exception type for an override of an unknown key, and gives the key only in this text.
_UNKNOWN_OVERRIDE_PATTERN = re.compile(r"Could not override '(?P<key>.*?)'")


class RunError(Exception):
    """The run could not finish."""

    exit_status = 1


class BadInputError(RunError):
    """The config or the data is invalid. Raised before any training."""

    exit_status = 2


class DivergedError(RunError):
    """The training loss or the weights exceeded their limits, or are not finite."""


@contextmanager
def convert_input_errors(key: str = "") -> Iterator[None]:
    """Convert a ValueError, an OSError or a config error to a BadInputError that names the config `key`."""
    try:
        yield
    except (ValueError, OSError, *CONFIG_ERRORS) as error:
        raise BadInputError(format_error(error, key)) from error


def format_error(error: BaseException, key: str = "") -> str:
    """Return the message of `error` for users, prefixed with the config `key` that caused it."""
    if isinstance(error, InstantiationException) and error.__cause__:
        error = error.__cause__
    if isinstance(error, ValidationError):
        return "\n".join(_format_field_error(details, key) for details in error.errors())
    match = _UNKNOWN_OVERRIDE_PATTERN.match(str(error))
    if match:
        return _format_unknown_override(match["key"])
    reason = str(error).split("\nConfig search path:")[0].strip().expandtabs(2)
    return f"{key}: {reason}" if key else reason


def _format_unknown_override(key: str) -> str:
    """Replace Hydra's advice to add the key, which is valid only for the optional keys of a mission."""
    message = f"{key}: there is no such key with the options chosen; --cfg job shows the keys"
    if key.startswith("mission."):
        message += ". A + before it adds one that your mission file omits"
    return message


def _format_field_error(details: ErrorDetails, key: str) -> str:
    path = ".".join(str(segment) for segment in (key, *details["loc"]) if segment != "")
    if details["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        reason = "there is no such key"
    elif details["type"].startswith("missing"):
        reason = "a value is required"
    elif details["type"] == "value_error":
        reason = details["msg"].removeprefix("Value error, ")
    else:
        reason = f"{details['msg']}, but it is {details['input']!r}"
    return f"{path}: {reason}" if path else reason
