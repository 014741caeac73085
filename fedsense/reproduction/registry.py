"""The list of reproduction targets. It imports nothing heavy, so that printing the list is fast."""

from typing import Literal, NamedTuple

Scale = Literal["quick", "full"]

_MNIST = "full MNIST: data.root=DIRECTORY, which holds MNIST/raw, or data.download=true"
_YOLO_DATA = "a dataset in the YOLO format with val and test splits: data.root=DIRECTORY"


class Target(NamedTuple):
    module: str  # relative to fedsense.reproduction
    title: str
    quick_duration: str  # approximate, on two cores
    full_duration: str
    required_data: str = ""  # at the full scale


TARGETS = {
    "figure-1": Target("sensing.figure_1", "Sensing paper: Figure 1 and its set-up", "1 min", "4 min", _MNIST),
    "paper-plan": Target("planning.paper_plan", "UAV paper: Figure 1, Tables I and II, the optimum", "5 s", "5 s"),
    "figures-2-3": Target("detection.figures_2_3", "UAV paper: Figures 2 and 3", "3 min", "1 h", _YOLO_DATA),
    "budget": Target("sensing.budget", "Accuracy against energy for every policy", "1 min", "10 min", _MNIST),
    "alignment": Target("sensing.alignment", "Measured alignment beside the trace rule", "1 min", "3 min"),
    "defaults": Target("sensing.defaults", "The sweep that chose η and β", "1 min", "6 min", _MNIST),
    "wire-bits": Target("sensing.wire_bits", "Accuracy and bytes at 32, 16 and 8 bits", "20 s", "1 min", _MNIST),
    "planners": Target("planning.planners", "The exact planner beside Algorithm 1", "10 s", "5 min"),
    "continuous": Target("planning.continuous", "Mission time by schedule and bits", "30 s", "3 min"),
    "fields": Target("planning.fields", "Mission files on random fields, or on yours", "30 s", "5 min"),
    "schedules": Target("detection.schedules", "mAP50 against mission time by schedule", "2 min", "1 h", _YOLO_DATA),
    "accumulate": Target("detection.accumulate", "Landing early, beside Algorithm 1", "3 min", "2 h", _YOLO_DATA),
    "aerial": Target("detection.aerial", "A mission beside central YOLO.train", "2 min", "1 h", _YOLO_DATA),
}

BENCHMARKS = ("speed", "scaling", "sweep", "timings", "detector_round", "deployment", "kills")


def format_target_list() -> str:
    """Return the text that `fedsense reproduce` prints without arguments."""
    lines = [_format_row("target", "shows", "quick", "full")]
    for name, target in TARGETS.items():
        lines.append(_format_row(name, target.title, target.quick_duration, target.full_duration))

    lines.append("\nTimes are approximate, for two cores. The quick scale needs no data. At the full scale:")
    for required_data in (_MNIST, _YOLO_DATA):
        names = [name for name, target in TARGETS.items() if target.required_data == required_data]
        lines.append(f"  {', '.join(names)} need\n    {required_data}")

    lines.append("\nThe docs' speed figures come from `python -m benchmarks.NAME` in a checkout:")
    lines.append(f"  {', '.join(BENCHMARKS)}")
    return "\n".join(lines)


def _format_row(name: str, title: str, quick_duration: str, full_duration: str) -> str:
    return f"{name:13}{title:51}{quick_duration:8}{full_duration}"
