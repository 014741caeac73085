"""Compares a mission's detector with centralised `YOLO.train` on as many images. `YOLO.val` evaluates both."""

import json
import math
from pathlib import Path
from tempfile import TemporaryDirectory

from fedsense.comparing.results import Result
from fedsense.reproduction.claims import DOCS, Claim, check_above, check_below
from fedsense.reproduction.context import ReproductionContext, RunVariant
from fedsense.reproduction.detection.common import NOISE_MAP50, describe_data, get_scenario_overrides
from fedsense.reproduction.result import ReproductionResult, Row
from learning.detection import ultralytics_baseline
from learning.training.torch_runtime import select_torch_device
from server_app.config.composition import compose_config
from server_app.config.run_config import UavConfig, load_run_config
from server_app.output.directory import DETECTOR_FILE
from server_app.tasks.detection import DetectionTask
from strategies.common.filesystem import replace_file

Map50BySplit = dict[str, float]

_BASELINE_LABELS = {
    "default": "YOLO.train as it comes",
    "AdamW": "YOLO.train with our batches and augmentation, AdamW",
    "MuSGD": "YOLO.train with our batches and augmentation, MuSGD",
}


def build_variants(context: ReproductionContext) -> dict[str, RunVariant]:
    scenario_overrides = get_scenario_overrides(context, quick="rounds=7 eval_every=0")
    seeds = context.select_by_scale(quick=[0], full=[0, 1])
    return {"fedsense": RunVariant(f"{scenario_overrides} schedule=sequential", seeds)}


def reproduce(context: ReproductionContext) -> ReproductionResult:
    variants = build_variants(context)
    config = load_run_config(compose_config(context.list_run_overrides(variants["fedsense"])))
    assert isinstance(config, UavConfig)
    task = DetectionTask(config)
    workload = task.strategy.workload
    if not (workload.data.val and workload.evaluates_on_test):
        raise ValueError("this target needs data with val and test splits, and validation=false")

    groups = context.run_variants(variants)
    runs = groups["fedsense"].runs
    with TemporaryDirectory() as temp_directory:
        data_file = ultralytics_baseline.write_yolo_dataset(workload.data, Path(temp_directory))
        mission_scores = [_evaluate_checkpoint(task, run.path / DETECTOR_FILE, data_file) for run in runs]
        baseline_scores = {
            label: _load_or_train_baseline(task, baseline, data_file, runs[0].path)
            for baseline, label in _BASELINE_LABELS.items()
        }

    rows = [_build_row("fedsense", run.seed, scores) for run, scores in zip(runs, mission_scores, strict=True)]
    rows += [_build_row(label, 0, scores) for label, scores in baseline_scores.items()]
    method = (
        f"Two UAVs fly {task.rounds} sequential rounds. YOLO.train gets {_compute_epoch_count(task)} epochs, at least "
        "as many images as they would see without dropouts. Our optimiser's rate was tuned, and the central runs' were "
        "not."
    )
    if context.scale == "quick":
        method += " In so few steps YOLO.train has hardly begun to learn, which flatters us."
    claims = _evaluate_claims(runs, mission_scores, baseline_scores)
    return ReproductionResult(method, describe_data(groups), claims, tables={"Trainers": rows})


def _evaluate_claims(
    runs: list[Result], mission_scores: list[Map50BySplit], baseline_scores: dict[str, Map50BySplit]
) -> list[Claim]:
    claims = []
    for label, baseline in baseline_scores.items():
        gains = [scores["test"] - baseline["test"] for scores in mission_scores]
        evaluation = check_above("test mAP50 less its", gains, 0, noise=NOISE_MAP50)
        claims.append(Claim(DOCS, f"The mission ends above {label}.", evaluation))
    errors = [abs(run.final["map50"] - scores["test"]) for run, scores in zip(runs, mission_scores, strict=True)]
    claims.append(Claim(DOCS, "A run's own score is Ultralytics'.", check_below("off by", errors, 0.001)))
    return claims


def _compute_epoch_count(task: DetectionTask) -> int:
    """Return the number of epochs that cover at least as many images as the mission without dropouts."""
    image_count = task.rounds * sum(assignment.samples for assignment in task.strategy.assignments)
    return math.ceil(image_count / len(task.strategy.workload.data.train))


def _load_or_train_baseline(task: DetectionTask, baseline: str, data_file: Path, run_directory: Path) -> Map50BySplit:
    """Return a baseline's scores. They are cached in the directory of the run that they are compared with."""
    cache_file = run_directory / f"central-{baseline}.json"
    if not cache_file.exists():
        print(f"Training {_BASELINE_LABELS[baseline]}", flush=True)
        scores = _evaluate_checkpoint(task, _train_baseline(task, baseline, data_file), data_file)
        replace_file(cache_file, json.dumps(scores).encode())
    return dict(json.loads(cache_file.read_bytes()))


def _train_baseline(task: DetectionTask, baseline: str, data_file: Path) -> Path:
    """Train from random weights, and return the last checkpoint."""
    settings = task.strategy.workload.setup.train
    arguments: dict[str, object] = {"imgsz": settings.image_size, "epochs": _compute_epoch_count(task), "seed": 0}
    if baseline != "default":
        arguments |= ultralytics_baseline.convert_settings(settings) | {"optimizer": baseline, "warmup_epochs": 1}
    if baseline == "AdamW":
        arguments |= {"lr0": 0.002, "warmup_bias_lr": 0, "momentum": 0.9}
    architecture = f"{task.summary.model.lower()}.yaml"
    torch_device = select_torch_device(settings.processor)
    return ultralytics_baseline.train_detector(
        architecture, data_file, torch_device, use_all_threads=True, pretrained=False, **arguments
    )


def _evaluate_checkpoint(task: DetectionTask, checkpoint: Path, data_file: Path) -> Map50BySplit:
    torch_device = select_torch_device(task.strategy.workload.setup.train.processor)
    return {
        split: ultralytics_baseline.compute_map50(checkpoint, data_file, torch_device, split)
        for split in ("val", "test")
    }


def _build_row(trainer: str, seed: int, scores: Map50BySplit) -> Row:
    return {"trainer": trainer, "seed": seed} | {f"{split} mAP50": score for split, score in scores.items()}
