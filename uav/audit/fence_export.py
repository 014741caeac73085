"""Checks that the source's fences and rally points are exported unchanged, and fit the autopilot's storage."""

from collections.abc import Iterator, Sequence

import numpy as np

from uav.audit.requirements import Fence, RallyPoint
from uav.audit.violations import Violation, ViolationType

# PX4's DM_KEY_FENCE_POINTS_MAX and DM_KEY_SAFE_POINTS_MAX. A vertex or a circle is one fence item.
MAX_FENCE_ITEM_COUNT = 64
MAX_RALLY_POINT_COUNT = 32
_TOLERANCE_DEG = 1e-7
_TOLERANCE_M = 0.01


def check_fences(file_name: str, actual: Sequence[Fence], expected: Sequence[Fence]) -> Iterator[Violation]:
    """Check that a file holds the `expected` fences and no others, in any order."""
    item_count = sum(len(fence.points) for fence in actual)
    if item_count > MAX_FENCE_ITEM_COUNT:
        message = f"{file_name} has {item_count} fence items; PX4 stores {MAX_FENCE_ITEM_COUNT}"
        yield Violation(ViolationType.FENCE_STORAGE, message)
    if len(actual) != len(expected):
        yield Violation(ViolationType.FENCE_MISMATCH, f"{file_name} has {len(actual)} fences; expected {len(expected)}")
        return
    for index, fence in enumerate(expected):
        if not any(_is_same_fence(fence, candidate) for candidate in actual):
            message = f"{file_name}: fence {index} of the source, at {tuple(fence.points[0])}, is missing or changed"
            yield Violation(ViolationType.FENCE_MISMATCH, message)


def check_rally_points(
    file_name: str, actual: Sequence[RallyPoint], expected: Sequence[RallyPoint]
) -> Iterator[Violation]:
    """Check that a file holds the `expected` rally points and no others, in order."""
    if len(actual) > MAX_RALLY_POINT_COUNT:
        message = f"{file_name} has {len(actual)} rally points; PX4 stores {MAX_RALLY_POINT_COUNT}"
        yield Violation(ViolationType.FENCE_STORAGE, message)
    if len(actual) != len(expected):
        message = f"{file_name} has {len(actual)} rally points; expected {len(expected)}"
        yield Violation(ViolationType.RALLY_POINT_MISMATCH, message)
        return
    for index, (point, expected_point) in enumerate(zip(actual, expected, strict=True)):
        if not (np.abs(np.subtract(point, expected_point)) <= (_TOLERANCE_DEG, _TOLERANCE_DEG, _TOLERANCE_M)).all():
            message = f"{file_name}: rally point {index} is {tuple(point)}; expected {tuple(expected_point)}"
            yield Violation(ViolationType.RALLY_POINT_MISMATCH, message)


def _is_same_fence(first: Fence, second: Fence) -> bool:
    return (
        first.inclusion == second.inclusion
        and len(first.points) == len(second.points)
        and abs((first.radius_m or 0) - (second.radius_m or 0)) <= _TOLERANCE_M
        and bool(np.abs(np.subtract(first.points, second.points)).max() <= _TOLERANCE_DEG)
    )
