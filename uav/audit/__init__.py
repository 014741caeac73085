"""A safety audit of mission files. It reads the files back and shares no code with the planner."""

from uav.audit.checks import audit_files
from uav.audit.requirements import Requirements
from uav.audit.violations import Violation, ViolationType

__all__ = ["Requirements", "Violation", "ViolationType", "audit_files"]
