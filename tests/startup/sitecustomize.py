"""Loaded by each Python process that a test starts, since conftest.py puts this folder on PYTHONPATH.

Importing torch makes a million objects that live to the end. Searching them for cycles, again and again and once more
on exit, is a third of a short process's time.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
