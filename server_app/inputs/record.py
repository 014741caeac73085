"""fingerprints.json, which records the inputs that the results in a directory were computed from."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from server_app.output.directory import FINGERPRINTS_FILE
from strategies.common.filesystem import replace_file


class Fingerprint(BaseModel, frozen=True):
    source: str  # the path or the `_target_`
    digest: str


Fingerprints = dict[str, Fingerprint]  # by config key


class _Record(BaseModel):
    format: Literal[1] = 1
    inputs: Fingerprints


def write_fingerprints(directory: Path, fingerprints: Fingerprints) -> None:
    content = _Record(inputs=fingerprints).model_dump_json(indent=2)
    replace_file(directory / FINGERPRINTS_FILE, content.encode() + b"\n", durable=True)


def read_fingerprints(directory: Path) -> Fingerprints | None:
    """Return the recorded fingerprints, or None for a directory without them, as earlier versions wrote."""
    file = directory / FINGERPRINTS_FILE
    if not file.exists():
        return None
    try:
        return _Record.model_validate_json(file.read_text(encoding="utf-8-sig")).inputs
    except (ValidationError, UnicodeDecodeError) as error:
        raise ValueError(f"{file} is damaged; restore it, or delete it if the inputs are unchanged") from error


def list_changed_inputs(recorded: Fingerprints, current: Fingerprints) -> list[str]:
    """Return `key=source` for each recorded input whose content now differs or cannot be read."""
    return [
        f"{key}={current.get(key, fingerprint).source}"
        for key, fingerprint in recorded.items()
        if key not in current or current[key].digest != fingerprint.digest
    ]


def require_unchanged(recorded: Fingerprints, current: Fingerprints) -> None:
    """Raise ValueError if a run with the `recorded` inputs cannot be resumed with the `current` ones."""
    changed_inputs = list_changed_inputs(recorded, current)
    if not changed_inputs:
        return
    message = f"the content of {', '.join(changed_inputs)} has changed since the run began"
    if any(key not in current for key in recorded):
        message += ", or cannot be read"
    if any(name.partition("=")[0].endswith("._target_") for name in changed_inputs):
        message += " (a _target_ covers its module and the user modules that it imports)"
    raise ValueError(f"{message}. Restore it, give its new path in config.yaml if it has moved, or start a new run")
