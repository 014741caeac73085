"""The text of `--help`. It reads conf/ as plain text, since Hydra takes a second to load."""

from pathlib import Path

import conf

_CONF_DIRECTORY = Path(conf.__file__).parent
_EXAMPLES = (
    ("run", "ten devices on 5,000 MNIST digits; no download"),
    ("run scenario=mnist data.download=true", "the sensing paper's experiment"),
    ("run policy=budget policy.energy_j=200", "joules instead of weights"),
    ("run data=arrays data.root=FILE", "your own table or .npz"),
    ("run engine=flower", "the same app under `flwr run`"),
    ("run -m policy=paper,fixed seed=0,1,2 out=F", "a sweep on all cores; repeat it to resume"),
    ("run scenario=uav", "fly a plan and train YOLO11n, on synthetic scenes"),
    ("run scenario=uav_aerial data.root=DIR", "the same on your dataset in the YOLO format"),
    ("plan", "the UAV paper's mission"),
    ("plan planner=ao", "the same by the paper's algorithm"),
    ("plan wire_bits=8", "a third of the time: 8-bit updates, sent while scanning"),
    ("plan drone=astro mission.ground.file=F", "sorties over the fields of a GIS file or a .plan"),
    ("profile model.checkpoint=RUN/model.pt", "measure what the planner would assume"),
    ("profile runs=DIRECTORY", "fit a learning curve, to plan for a target mAP50"),
    ("report DIRECTORY...", "compare runs: a page, CSV tables and PDF figures"),
    ("reproduce", "list the figures and tables of both papers"),
    ("fleet --help", "keys, start scripts and runs for real machines"),
    ("doctor", "check this machine, with a suggested fix for each fault"),
)


def format_overview() -> str:
    """Return the end of `fedsense --help`."""
    return f"{_format_scenarios()}\n\n{_format_examples()}\n\nEach command has its own --help."


def format_hydra_usage(command: str) -> str:
    """Return the help of `run`, `plan` or `profile`, with the groups and keys of conf/COMMAND.yaml."""
    config_text = (_CONF_DIRECTORY / f"{command}.yaml").read_text(encoding="utf-8")
    default_options = {}
    key_lines = []
    for line in config_text.partition("\nhydra:")[0].splitlines():
        if line.startswith("  - ") and ": " in line:
            group, option = line.removeprefix("  - ").split(": ")
            default_options[group] = option
        elif line and not line.startswith(("defaults:", "  - ")):
            key_lines.append(f"  {line}")

    paragraphs = [f"usage: fedsense {command} [-m] [KEY=VALUE | GROUP=OPTION]..."]
    if "scenario" in default_options:
        paragraphs.append(_format_scenarios())
    paragraphs += [
        _format_groups(default_options),
        "\n".join(["keys:", *key_lines]),
        _format_examples(command),
        "--cfg job shows every key of the options chosen. -m sweeps over comma-separated values.\n"
        "--config-dir DIR adds your own options, as DIR/GROUP/OPTION.yaml. --hydra-help lists more flags.",
    ]
    return "\n\n".join(paragraphs)


def _list_options(group: str) -> list[str]:
    return sorted(file.stem for file in (_CONF_DIRECTORY / group).glob("*.yaml"))


def _format_groups(default_options: dict[str, str]) -> str:
    """List the options of each config group, with its default first."""
    lines = ["groups:"]
    for group, default_option in default_options.items():
        if group != "scenario" and "/" not in group and (_CONF_DIRECTORY / group).is_dir():
            options = sorted(_list_options(group), key=lambda option: option != default_option)
            lines.append(f"  {group + ':':<11}{', '.join(options)}")
    return "\n".join(lines)


def _format_scenarios() -> str:
    """List the scenarios. The second line of each file is a comment that describes it."""
    lines = ["scenarios, for `fedsense run scenario=NAME`:"]
    for name in _list_options("scenario"):
        text = (_CONF_DIRECTORY / "scenario" / f"{name}.yaml").read_text(encoding="utf-8")
        description = text.splitlines()[1].removeprefix("# ")
        lines.append(f"  {name:<18}{description}")
    return "\n".join(lines)


def _format_examples(command: str = "") -> str:
    """List the examples of `command`, or of all commands."""
    lines = (f"  fedsense {example:<44}{purpose}" for example, purpose in _EXAMPLES if example.startswith(command))
    return "\n".join(["examples:", *lines])
