"""Claims of the papers and the docs, and the criteria by which measured values confirm or refute them."""

from collections.abc import Sequence
from enum import StrEnum
from math import isclose
from statistics import fmean
from typing import Literal, NamedTuple

# The sources of claims.
SENSING_PAPER = "sensing paper"
UAV_PAPER = "UAV paper"
DOCS = "our docs"


class Verdict(StrEnum):
    """The values are written to claims.csv."""

    AGREES = "agrees"
    DIFFERS = "does not agree"
    UNCLEAR = "too close to tell"
    ASSUMED = "calibration or assumed, not a reproduction"


class ClaimResult(NamedTuple):
    """The field names are columns of claims.csv."""

    result: str  # what was measured
    criterion: str
    verdict: Verdict


class Claim(NamedTuple):
    source: str
    text: str
    evaluation: ClaimResult


def check_above(quantity: str, values: Sequence[float], limit: float, unit: str = "", noise: float = 0) -> ClaimResult:
    """Check the claim that a quantity exceeds `limit`.

    The verdict is UNCLEAR unless all values are on the same side of `limit`, and their mean is more than `noise` away.

    Args:
        quantity: Name of the quantity in the result's text.
        values: One per seed or mission.
        unit: Suffix of the numbers in the result's text.
    """
    return _check_limit(quantity, values, "above", limit, unit, noise)


def check_below(quantity: str, values: Sequence[float], limit: float, unit: str = "", noise: float = 0) -> ClaimResult:
    """Check the claim that a quantity is less than `limit`. See `check_above`."""
    return _check_limit(quantity, values, "below", limit, unit, noise)


def check_no_violations(description: str, violations: Sequence[bool]) -> ClaimResult:
    """Check a claim that one counterexample refutes. `violations` has one flag per case."""
    verdict = Verdict.DIFFERS if any(violations) else Verdict.AGREES
    return ClaimResult(f"{description}: {sum(violations)} of {len(violations)}", "none", verdict)


def mark_assumed(result: str, reason: str) -> ClaimResult:
    """Report a result that follows from assumed values, so that agreement with the claim would be no evidence."""
    return ClaimResult(result, f"none, since {reason}", Verdict.ASSUMED)


def check_parameter_table(rows: Sequence[dict[str, object]]) -> ClaimResult:
    """Check that a run uses the paper's parameters. Each row has the keys "parameter", "the paper" and "ours"."""
    differing = [str(row["parameter"]) for row in rows if not _are_equal(row["the paper"], row["ours"])]
    if differing:
        return ClaimResult(f"ours differ in {', '.join(differing)}", "every value is the same", Verdict.DIFFERS)
    return mark_assumed(f"all {len(rows)} values are the same", "they are inputs")


def format_cell(cell: object, digits: int = 4) -> str:
    """Format a table cell. A number gets `digits` significant digits, or more if its integer part is longer."""
    if cell is None:
        return ""
    if not isinstance(cell, int | float):
        return str(cell)
    if abs(cell) >= 10**digits - 0.5:
        return f"{cell:,.0f}"
    return f"{cell:,.{digits}g}"


def _check_limit(
    quantity: str, values: Sequence[float], side: Literal["above", "below"], limit: float, unit: str, noise: float
) -> ClaimResult:
    sign = 1 if side == "above" else -1
    margins = [sign * (value - limit) for value in values]
    if min(margins) > 0 and fmean(margins) > noise:
        verdict = Verdict.AGREES
    elif max(margins) < 0 and fmean(margins) < -noise:
        verdict = Verdict.DIFFERS
    else:
        verdict = Verdict.UNCLEAR

    result = f"{quantity}: {format_cell(fmean(values), 3)}{unit}"
    criterion = f"{side} {limit:g}{unit}"
    if len(values) > 1:
        result += f" (mean; {format_cell(min(values), 3)} to {format_cell(max(values), 3)})"
        criterion += f" in all {len(values)}"
    if noise:
        criterion += f", by more than the noise of {noise:.2g}{unit}"
    return ClaimResult(result, criterion, verdict)


def _are_equal(first: object, second: object) -> bool:
    if isinstance(first, int | float) and isinstance(second, int | float):
        return isclose(first, second)
    return first == second
