"""Distinguishes runs by the content of their input files instead of their paths."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fedsense.comparing.results import Result

_LABEL_DIGEST_LENGTH = 8
_UNKNOWN_DIGEST = "unknown"


def unify_input_paths(results: Sequence[Result]) -> list[Result]:
    """Return the results with one path for each content, so that runs on data that has moved are grouped together."""
    first_paths: dict[tuple[str, str], str] = {}
    unified_results = []
    for result in results:
        settings = dict(result.settings)
        for key, fingerprint in result.fingerprints.items():
            if key in settings and not key.endswith("._target_"):
                settings[key] = first_paths.setdefault((key, fingerprint.digest), settings[key])
        unified_results.append(replace(result, settings=settings))
    return unified_results


def label_inputs(results: Sequence[Result]) -> dict[Result, str]:
    """Return the label text for each result, such as `data.root@1a2b3c4d`.

    It names each input whose path or `_target_` stands for more than one content among the results, and is otherwise
    empty. Results without a fingerprint are distinguished from those of the same code that have one.
    """
    keys = sorted({key for result in results for key in result.fingerprints})
    known_digests = defaultdict[tuple[str, str | None], set[str]](set)
    digests_by_code = defaultdict[tuple[str, str | None, str], set[str]](set)
    for result in results:
        for key in keys:
            digests_by_code[key, result.settings.get(key), result.code_fingerprint].add(_get_digest(result, key))
            if key in result.fingerprints:
                known_digests[key, result.settings.get(key)].add(_get_digest(result, key))

    def is_ambiguous(result: Result, key: str) -> bool:
        source = result.settings.get(key)
        return len(known_digests[key, source]) > 1 or len(digests_by_code[key, source, result.code_fingerprint]) > 1

    return {
        result: " ".join(
            f"{key}@{_get_digest(result, key)[:_LABEL_DIGEST_LENGTH]}" for key in keys if is_ambiguous(result, key)
        )
        for result in results
    }


def _get_digest(result: Result, key: str) -> str:
    return result.fingerprints[key].digest if key in result.fingerprints else _UNKNOWN_DIGEST
