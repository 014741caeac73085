"""A synthetic learning curve, and fabricated directories of detector runs whose scores follow it."""

import json
from copy import deepcopy
from functools import cache

import yaml

from server_app.config.composition import compose_config, resolve_config
from server_app.reports.escaping import encode_csv
from uav.mission import LearningCurve
from uav.problem.learning_curve import TrainingAmounts, predict_map50

CURVE = LearningCurve(
    max_map50=0.7,
    half_score_images=2000,
    exponent=1.6,
    images_per_distinct_image=150,
    images_per_round=6000,
    rms_error=0.02,
    uav_count=2,
    trained_images_range=(960, 9600),
    distinct_images_range=(100, 400),
    rounds_range=(4, 12),
)
# The fleet's images trained on, its distinct images and the rounds. They span the ranges of CURVE.
SETTINGS = (
    (960, 400, 4),
    (1920, 100, 12),
    (1920, 200, 4),
    (3840, 400, 8),
    (4800, 100, 4),
    (4800, 200, 12),
    (9600, 100, 8),
    (9600, 400, 12),
)


@cache
def _compose_run_config(overrides):
    values = resolve_config(compose_config(["scenario=uav", "schedule=accumulate", "validation=true", *overrides]))
    del values["objective"], values["theory"]  # which a mission's config.yaml omits
    return values | {"devices": len(values["mission"]["uavs"])}


def write_run(directory, setting, *overrides, seed=0, **summary_values):
    """Write the files of a finished run at `setting`. `summary_values` replace those of its summary.json."""
    trained_images, distinct_images, rounds = setting
    config = deepcopy(_compose_run_config(overrides)) | {"seed": seed}
    uav_count = config["devices"]
    device_values = {"trained": trained_images // (rounds * uav_count)}
    stored_images = distinct_images // uav_count
    if config["schedule"] == "accumulate":
        accumulation = {"rounds": rounds, "trained_images": trained_images, "stored_images": stored_images}
        config["mission"]["accumulation"] = accumulation
        device_values["stored"] = stored_images
    summary = {
        "format": 1,
        "status": "completed",
        "rounds": rounds,
        "evaluated_on": "validation" if config["validation"] else "test",
        "engine": "local",
        "map50": float(predict_map50(CURVE, TrainingAmounts(*setting))),
        "schedule": config["schedule"],
        "data": "synthetic scenes",
        "dataset": {"image_counts": {"train": config["data"]["train"]}},
        "model_mib": 9.9,
    } | summary_values

    round_rows = [["round", "wall_s", "mission_time_s", "energy_j", "train_loss", "map50", "sent_bytes"]]
    device_rows = [["round", "device", *device_values]]
    for round_number in range(1, rounds + 1):
        round_rows.append([round_number, 1, 1, 1, 1, summary["map50"], 1])
        if "stored" in device_values:
            device_values["stored"] = stored_images * round_number // rounds
        device_rows += [[round_number, device, *device_values.values()] for device in range(uav_count)]
    directory.mkdir(parents=True)
    (directory / "config.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper, sort_keys=False))
    (directory / "summary.json").write_text(json.dumps(summary))
    (directory / "rounds.csv").write_bytes(encode_csv(round_rows))
    (directory / "devices.csv").write_bytes(encode_csv(device_rows))


def write_runs(directory, *overrides, settings=SETTINGS, **summary_values):
    """Write one run for each of `settings`, in numbered subdirectories."""
    for index, setting in enumerate(settings):
        write_run(directory / str(index), setting, *overrides, **summary_values)
