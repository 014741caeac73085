"""Writes minimal run directories with simple numbers, without training."""

import json
import os
from pathlib import Path

import yaml


def write_run(path, scores=(0.5, 0.9), *, round_energy_j=10, summary=None, modified_s=None, **config):
    """Write a run in which every round takes one second. A score of None is a round that was not evaluated."""
    directory = Path(path)
    directory.mkdir(parents=True)
    config = {"name": "run", "seed": 0, "engine": "local", "policy": {"_target_": "own.Policy"}} | config
    (directory / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    rows = [f"{n},{n},{n * round_energy_j},1.0,{'' if score is None else score}\n" for n, score in enumerate(scores, 1)]
    (directory / "rounds.csv").write_text("round,wall_s,energy_j,train_loss,accuracy\n" + "".join(rows))
    values = {"format": 1, "status": "completed", "rounds": len(scores), "evaluated_on": "test", "engine": "local"}
    (directory / "summary.json").write_text(json.dumps(values | {"code": "aaaa"} | (summary or {})))
    if modified_s:
        os.utime(directory / "summary.json", (modified_s, modified_s))
    return directory
