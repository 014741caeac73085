"""Garbage collector settings for a faster start.

Importing torch creates a million objects that live until exit, and scanning them for cycles slows every start.
"""

import atexit
import gc
import sys

_IMPORT_THRESHOLD = 100_000  # allocations between collections
_saved_thresholds: list[tuple[int, int, int]] = []  # one entry while the threshold is raised


def raise_gc_threshold() -> None:
    """Make collections rare until `restore_gc_threshold`. Does nothing if torch is already imported."""
    if "torch" not in sys.modules and not _saved_thresholds:
        _saved_thresholds.append(gc.get_threshold())
        gc.set_threshold(_IMPORT_THRESHOLD)
        atexit.register(_skip_final_collection)


def restore_gc_threshold() -> None:
    """Restore the threshold, and exclude the existing objects from later collections.

    Call this after the imports, since an uncollected cycle may hold a whole model.
    """
    if _saved_thresholds:
        gc.freeze()
        gc.set_threshold(*_saved_thresholds.pop())


def _skip_final_collection() -> None:
    """Skip the collection at exit, unless Triton is loaded, which would then report its objects as leaks."""
    if "triton" in sys.modules:
        gc.unfreeze()
    else:
        gc.freeze()
