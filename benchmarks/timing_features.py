"""The features that benchmarks.timings times. `scale` is 1 for a typical input, and 10 for one ten times as large."""

import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

import fedsense
from benchmarks import timing_inputs
from benchmarks.timer import run_python
from fedsense.deployment.address import Address
from fedsense.deployment.provisioning import create_fleet
from fedsense.processes import LOOPBACK
from server_app.output.directory import ROUNDS_FILE, STOP_FILE

SHORT_RUN = ("rounds=20", "eval_every=5")
SHORT_MISSION = ("scenario=uav", "rounds=2", "eval_every=0", "schedule=sequential", "planner=fixed_workload")
INITIAL_OUTPUT = "initial_output"  # an input directory of this name is copied to each interface's {out}


class Feature(NamedTuple):
    command: str
    input_size: str  # of the typical input; empty if the feature has no input to scale
    prepare_arguments: Callable[[Path, int], list[str]]  # takes a directory for input files, and the scale
    output_argument: str = "out={out}"


def create_sensing_feature(*overrides: str) -> Feature:
    return Feature("run", "10 devices", lambda _, scale: [*SHORT_RUN, f"devices={10 * scale}", *overrides])


def create_dataset_feature(input_size: str, write_dataset: Callable[[Path, int], Path], override: str) -> Feature:
    def prepare_arguments(directory: Path, scale: int) -> list[str]:
        return [*SHORT_RUN, override, f"data.root={write_dataset(directory, scale)}"]

    return Feature("run", input_size, prepare_arguments)


def create_planning_feature(*overrides: str) -> Feature:
    def prepare_arguments(directory: Path, scale: int) -> list[str]:
        return [*timing_inputs.write_mission(directory, scale), *overrides]

    return Feature("plan", "3 UAVs", prepare_arguments)


def prepare_run_sweep(_: Path, scale: int) -> list[str]:
    return ["rounds=10", "model=mlp", f"seed=range({4 * scale})"]


def prepare_plan_sweep(_: Path, scale: int) -> list[str]:
    return ["planner=random_bandwidth", f"seed=range({4 * scale})"]


def prepare_finished_sweep(directory: Path, scale: int) -> list[str]:
    overrides = prepare_run_sweep(directory, scale)
    run_python("-m", "fedsense", "run", "-m", *overrides, f"out={directory / INITIAL_OUTPUT}")
    return overrides


def prepare_search(_: Path, scale: int) -> list[str]:
    search_overrides = ("search.maximise=accuracy", f"search.trials={4 * scale}")
    return [*search_overrides, "rounds=10", "model=mlp", "train.learning_rate=interval(0.01,0.2)"]


def prepare_stopped_run(directory: Path, scale: int) -> list[str]:
    """Start a run, and stop it with a tenth of its rounds remaining."""
    run_directory = directory / INITIAL_OUTPUT
    rounds_file = run_directory / ROUNDS_FILE
    overrides = (f"rounds={100 * scale}", "eval_every=0", "checkpoint_s=0", f"out={run_directory}")
    with ThreadPoolExecutor() as pool:
        run = pool.submit(fedsense.run, *overrides)
        while not (rounds_file.exists() and rounds_file.read_bytes().count(b"\n") > 90 * scale):
            if wait([run], timeout=0.02).done:
                run.result()  # raises the run's error
        (run_directory / STOP_FILE).touch()
    return ["checkpoint_s=10"]


def prepare_finished_runs(directory: Path, scale: int) -> list[str]:
    """Run three policies, and copy each run 10 × `scale` times with different seeds in its config."""
    for policy in ("paper", "fixed", "oracle"):
        run_directory = fedsense.run("model=mlp", f"policy={policy}", f"out={directory / policy}")
        for seed in range(10 * scale):
            config_file = shutil.copytree(run_directory, directory / "runs" / f"{policy}-{seed}") / "config.yaml"
            config_file.write_text(config_file.read_text().replace("\nseed: 0", f"\nseed: {seed}"))
    return [str(directory / "runs")]


def prepare_profile(directory: Path, scale: int) -> list[str]:
    measurements_file = timing_inputs.write_flights(directory, scale)
    return [f"measurements={measurements_file}", f"timed_images={16 * scale}", "train.image_size=160"]


def create_single_node_fleet(directory: Path) -> Path:
    fleet_directory = directory / "fleet"
    create_fleet(fleet_directory, Address.parse(LOOPBACK), 1)
    return fleet_directory


def prepare_simulated_node(directory: Path, scale: int) -> list[str]:
    return [str(create_single_node_fleet(directory)), "rounds=3", f"devices={10 * scale}"]


def prepare_real_device(directory: Path, scale: int) -> list[str]:
    fleet_directory = create_single_node_fleet(directory)
    source = f'{{ folder = "{timing_inputs.write_images(directory, scale)}" }}'
    device_toml = f"max_power_w = 1\nmax_samples = {50 * scale}\n[sensors.tray]\nrate_hz = 20\nsource = {source}\n"
    (fleet_directory / "node-0" / "device.toml").write_text(device_toml)
    return [str(fleet_directory), "rounds=3", "policy=fixed", f"policy.samples={50 * scale}"]


FEATURES = {
    "sensing run": create_sensing_feature(),
    "budget": create_sensing_feature("policy=budget", "policy.energy_j=200"),
    "structured noise": create_sensing_feature("scenario=structured_noise"),
    "theory": create_sensing_feature("theory.points=3"),
    "8 bits, FedProx, FedAdam": create_sensing_feature("wire_bits=8", "objective=fedprox", "server=fedadam"),
    "table": create_dataset_feature("5,000 rows", timing_inputs.write_table, "data=arrays"),
    "image folders": create_dataset_feature("1,000 images", timing_inputs.write_images, "data=images"),
    "views": create_dataset_feature("2,000 samples", timing_inputs.write_views, "scenario=multiview"),
    "resuming": Feature("run", "10 of 100 rounds left", prepare_stopped_run, "resume={out}"),
    "mission": Feature("run", "12 images a round", lambda _, scale: [*SHORT_MISSION, f"planner.samples={12 * scale}"]),
    "exact plan": create_planning_feature("schedule=sequential"),
    "ao plan": create_planning_feature("planner=ao"),
    "continuous plan": create_planning_feature("schedule=continuous", "wire_bits=8"),
    "sorties": create_planning_feature("drone=large", "wire_bits=8"),
    "fields": Feature("plan", "3 fields", timing_inputs.write_fields),
    "profile": Feature("profile", "25 flights, 16 timed images", prepare_profile),
    "run sweep": Feature("run -m", "4 jobs", prepare_run_sweep),
    "finished sweep": Feature("run -m", "4 jobs", prepare_finished_sweep),
    "search": Feature("run -m", "4 trials", prepare_search),
    "plan sweep": Feature("plan -m", "4 jobs", prepare_plan_sweep),
    "report": Feature("report", "30 runs", prepare_finished_runs, "--out={out}"),
    "reproduce paper-plan": Feature("reproduce", "", lambda *_: ["paper-plan"], "--out={out}"),
    "fleet init": Feature("fleet init", "3 nodes", lambda _, scale: ["--server=host", f"--nodes={3 * scale}"], "{out}"),
    "deployed run": Feature("fleet run", "10 devices", prepare_simulated_node),
    "real device": Feature("fleet run", "50 of 1,000 images a round", prepare_real_device),
    "doctor": Feature("doctor", "", lambda *_: [], ""),
    "help": Feature("run --help", "", lambda *_: [], ""),
}
