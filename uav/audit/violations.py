"""The results of the audit."""

from dataclasses import dataclass
from enum import StrEnum, auto


class ViolationType(StrEnum):
    MISSING_FILE = auto()
    MALFORMED_FILE = auto()
    FORMAT_MISMATCH = auto()
    SORTIE_STRUCTURE = auto()
    PAD = auto()
    ITEM_COUNT = auto()
    FENCE_MISMATCH = auto()
    RALLY_POINT_MISMATCH = auto()
    FENCE_STORAGE = auto()
    SEPARATION = auto()
    OBSTACLE_CLEARANCE = auto()
    EXCLUSION_FENCE = auto()
    INCLUSION_FENCE = auto()
    MISSING_ELEVATION = auto()
    FLOOR = auto()
    CEILING = auto()
    SCAN_HEIGHT = auto()
    FRONT_OVERLAP = auto()
    COVERAGE = auto()
    TRIGGER_INTERVAL = auto()
    SPEED_LIMIT = auto()
    SCAN_SPEED = auto()
    MISSING_BATTERY = auto()
    BATTERY_RESERVE = auto()


@dataclass(frozen=True)
class Violation:
    type: ViolationType
    message: str  # names the file, the item and the values

    def __str__(self) -> str:
        return self.message
