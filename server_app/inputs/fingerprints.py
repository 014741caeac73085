"""Finding the inputs that a config names, and fingerprinting them."""

import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from server_app.config.composition import find_input_paths
from server_app.inputs.datasets import SITE_LOADER, build_manifest
from server_app.inputs.digests import hash_json
from server_app.inputs.modules import hash_target, is_user_target
from server_app.inputs.record import Fingerprint, Fingerprints
from strategies.common.instantiation import build_component

# A parameter of a user's component with such a name is assumed to be a file that it writes.
_OUTPUT_PARAMETER = re.compile(r"(^|_)(cache|dump|log|out|output|results?|save)(s|file|dir|path)?($|_)", re.IGNORECASE)


class _Parameter(NamedTuple):
    """A string in a config."""

    key: str
    value: str
    target: str | None  # of the innermost component that holds it


class Fingerprinter:
    """Fingerprints each input once, however many configs name it. A later change needs a new instance."""

    def __init__(self) -> None:
        self._target_digests: dict[str, str | None] = {}
        self._path_digests: dict[tuple[str, str | None], str | None] = {}

    def fingerprint_inputs(self, values: dict[str, Any]) -> Fingerprints:
        """Return the fingerprints of a resolved config by key. An unreadable input is left for its loader to report."""
        path_keys = {entry.key for entry in find_input_paths(values)}
        fingerprints = {}
        for parameter in _list_parameters(values):
            digest = None
            if _is_user_target(parameter):
                digest = self._hash_target(parameter.value)
            elif parameter.key in path_keys or _is_user_input(parameter):
                digest = self._hash_path(parameter, values)
            if digest:
                fingerprints[parameter.key] = Fingerprint(source=parameter.value, digest=digest)
        return fingerprints

    def _hash_target(self, target: str) -> str | None:
        if target not in self._target_digests:
            self._target_digests[target] = hash_target(target)
        return self._target_digests[target]

    def _hash_path(self, parameter: _Parameter, values: Mapping[str, Any]) -> str | None:
        if parameter.key == "mission.ground.file":
            return _hash_readable_path(parameter.value, SITE_LOADER)
        loader_target = parameter.target if parameter.key == "data.root" else None
        cache_key = (parameter.value, loader_target)
        if cache_key not in self._path_digests:
            digest = _hash_readable_path(parameter.value, loader_target)
            if digest is None and loader_target and values["data"].get("download"):
                build_component("data", values["data"], object)
                digest = _hash_readable_path(parameter.value, loader_target)
            self._path_digests[cache_key] = digest
        return self._path_digests[cache_key]


def fingerprint_inputs(values: dict[str, Any]) -> Fingerprints:
    """Return the current fingerprints of a resolved config. Call it before the inputs are loaded."""
    return Fingerprinter().fingerprint_inputs(values)


def use_imported_modules(fingerprints: Fingerprints) -> Fingerprints:
    """Return `fingerprints` with the digests of the code that this process runs. Call it after the targets are built.

    A sweep's worker or a notebook keeps running a module that it imported before the file was edited.
    """
    updated = dict(fingerprints)
    for key, fingerprint in fingerprints.items():
        if key.endswith("._target_"):
            digest = hash_target(fingerprint.source, as_imported=True)
            updated[key] = Fingerprint(source=fingerprint.source, digest=digest or fingerprint.digest)
    return updated


def include_data_changes(fingerprints: Fingerprints, data_config: dict[str, Any]) -> Fingerprints:
    """Return `fingerprints` for a run that has read its data files throughout, as a detector reads its images.

    If they have changed meanwhile, the digest matches neither the earlier nor the later content.
    """
    updated = dict(fingerprints)
    current = fingerprint_inputs({"data": data_config}).get("data.root")
    initial = fingerprints.get("data.root")
    if initial and current and initial.digest != current.digest:
        updated["data.root"] = Fingerprint(source=initial.source, digest=hash_json([initial.digest, current.digest]))
    return updated


def _hash_readable_path(path: str, loader_target: str | None) -> str | None:
    with suppress(OSError, ValueError, EOFError, zlib.error):
        return hash_json(build_manifest(Path(path).expanduser(), loader_target))
    return None


def _list_parameters(node: object, key: str = "", target: str | None = None) -> Iterator[_Parameter]:
    if isinstance(node, str):
        yield _Parameter(key, node, target)
    elif isinstance(node, dict):
        if isinstance(node.get("_target_"), str):
            target = node["_target_"]
        for name, child in node.items():
            yield from _list_parameters(child, f"{key}.{name}" if key else str(name), target)
    elif isinstance(node, list):
        for index, child in enumerate(node):
            yield from _list_parameters(child, f"{key}.{index}", target)


def _is_user_target(parameter: _Parameter) -> bool:
    return parameter.key.endswith("._target_") and is_user_target(parameter.value)


def _is_user_input(parameter: _Parameter) -> bool:
    """Return whether a parameter of a user's component names an existing file, or a directory of its data loader."""
    if parameter.target is None or not is_user_target(parameter.target):
        return False
    if _OUTPUT_PARAMETER.search(parameter.key.rpartition(".")[2]):
        return False
    # Unlike Path's methods, these accept any string, such as one that is too long for a file name.
    path = os.path.expanduser(parameter.value)  # noqa: PTH111
    return os.path.isfile(path) or (parameter.key.startswith("data.") and os.path.isdir(path))  # noqa: PTH112, PTH113
