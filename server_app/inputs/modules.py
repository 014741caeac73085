"""The source code behind a user's `_target_`, found without running it."""

import ast
import hashlib
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from server_app.inputs.digests import hash_file, hash_json
from strategies.protocol.fingerprint import CLIENT_PACKAGES

_BUILT_IN_PACKAGES = frozenset((*CLIENT_PACKAGES, "conf", "fedsense", "server_app"))

# By module name: the spec of an imported module, which a reload replaces, and its source when it was first seen.
_imported_sources: dict[str, tuple[ModuleSpec | None, bytes]] = {}


def is_user_target(target: str) -> bool:
    return target.partition(".")[0] not in _BUILT_IN_PACKAGES


def hash_target(target: str, *, as_imported: bool = False) -> str | None:
    """Return the fingerprint of the module of `target` and of the user modules that it imports, directly or not.

    A target in an installed package stands for all Python files of that package. Returns None if no source is found.

    Args:
        as_imported: Use the source that this process runs, which differs from the file if that was edited since.
    """
    digests: dict[str, str] = {}
    pending_modules = list(_find_modules(target))
    if pending_modules and _is_installed(pending_modules[0][1]):
        return _hash_installed_package(pending_modules[0][1])
    while pending_modules:
        name, file = pending_modules.pop()
        if name in digests or _is_installed(file):
            continue
        source = _read_imported_source(name, file) if as_imported else file.read_bytes()
        digests[name] = hashlib.sha256(b"\n".join(source.splitlines())).hexdigest()
        package = name if file.stem == "__init__" else name.rpartition(".")[0]
        for imported_name in _list_imports(source, package):
            pending_modules += _find_modules(imported_name)
    return hash_json(digests) if digests else None


def _find_modules(dotted_name: str) -> Iterator[tuple[str, Path]]:
    """Yield the name and file of each module that importing `dotted_name` runs, outermost first."""
    parts = dotted_name.split(".")
    if parts[0] == "__main__":
        script = getattr(sys.modules["__main__"], "__file__", None)
        if script and Path(script).is_file():
            yield "__main__", Path(script)
        return
    if parts[0] in _BUILT_IN_PACKAGES or parts[0] in sys.stdlib_module_names:
        return
    spec = None
    with suppress(ImportError, ValueError):
        spec = find_spec(parts[0])
    for depth in range(1, len(parts) + 1):
        if spec is None:
            return
        if spec.has_location and spec.origin and Path(spec.origin).is_file():
            yield ".".join(parts[:depth]), Path(spec.origin)
        if depth < len(parts):  # find_spec would import the parent package
            spec = PathFinder.find_spec(parts[depth], list(spec.submodule_search_locations or ()))


def _list_imports(source: bytes, package: str) -> Iterator[str]:
    """Yield the absolute dotted name of everything that `source` imports."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # an extension module, or an error that importing it will report
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module_name = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module_name}.{alias.name}" for alias in node.names)


def _read_imported_source(name: str, file: Path) -> bytes:
    if name not in sys.modules:
        return file.read_bytes()
    spec = sys.modules[name].__spec__
    if name not in _imported_sources or _imported_sources[name][0] is not spec:
        _imported_sources[name] = (spec, file.read_bytes())
    return _imported_sources[name][1]


def _is_installed(file: Path) -> bool:
    directories = (*site.getsitepackages(), site.getusersitepackages())
    return "site-packages" in file.parts or any(map(file.is_relative_to, directories))


def _hash_installed_package(top_level_file: Path) -> str:
    files = top_level_file.parent.rglob("*.py") if top_level_file.stem == "__init__" else [top_level_file]
    return hash_json({str(file.relative_to(top_level_file.parent)): hash_file(file) for file in files})
