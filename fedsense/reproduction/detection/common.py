"""Settings and statistics that the detection targets share."""

import json
from collections.abc import Mapping

import polars as pl

from fedsense.comparing.groups import Group
from fedsense.comparing.results import Result
from fedsense.reproduction.context import ReproductionContext
from fedsense.reproduction.result import Row
from server_app.output.directory import DEVICES_FILE, SUMMARY_FILE

# The difference in final mAP50 between two runs with nearly the same training: see docs/results.md.
NOISE_MAP50 = 0.04

_QUICK_OVERRIDES = "data=scenes data.train=400 data.held_out=60 train.image_size=64 train.batch_size=16"


def get_scenario_overrides(context: ReproductionContext, *, quick: str = "", full: str = "") -> str:
    """Return the overrides of the aerial scenario at the context's scale, followed by `quick` or `full`."""
    scale_overrides = context.select_by_scale(quick=f"{_QUICK_OVERRIDES} {quick}", full=full)
    return f"scenario=uav_aerial {scale_overrides}"


def count_trained_images(run: Result) -> int:
    return int(pl.read_csv(run.path / DEVICES_FILE, columns=["trained"])["trained"].sum())


def describe_data(groups: Mapping[str, Group]) -> str:
    run = next(iter(groups.values())).runs[0]
    summary = json.loads((run.path / SUMMARY_FILE).read_bytes())
    return (
        f"{summary['data']} at {run.settings['train.image_size']} px, for {summary['model']}, scored on "
        f"{run.evaluated_on} data; the flights are simulated, with assumed values"
    )


def build_run_rows(groups: Mapping[str, Group]) -> list[Row]:
    """Return a table row for each run, with its training, its cost and its score."""
    return [_build_run_row(label, run) for label, group in groups.items() for run in group.runs]


def _build_run_row(label: str, run: Result) -> Row:
    return {
        "set-up": label,
        "seed": run.seed,
        "rounds": int(run.final["round"]),
        "images trained on": count_trained_images(run),
        "mission (s)": run.final["mission_time_s"],
        "MJ a UAV": run.final["energy_j"] / int(run.settings["devices"]) / 1e6,
        "mAP50": run.final["map50"],
    }
