"""The result of one check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CheckResult:
    """One entry of the doctor's output. A warning or a failure has a `suggested_fix`."""

    name: str
    status: Literal["ok", "skipped", "warning", "FAILED"]
    detail: str
    suggested_fix: str = ""

    def __str__(self) -> str:
        line = f"{self.status:<8} {self.name:<12} {self.detail}"
        if not self.suggested_fix:
            return line
        return f"{line}\n{'':<8} {'remedy:':<12} {self.suggested_fix}"
