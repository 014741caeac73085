"""Composition and validation of run configs."""

from pathlib import Path

import pytest

import conf
import fedsense
from sensing.policy import Choice
from server_app.config.composition import compose_config
from server_app.config.overrides import split_overrides
from server_app.config.run_config import load_run_config
from server_app.startup import get_project_directory
from server_app.training_loop import TrainingLoop
from strategies.errors import BadInputError
from tests.support.yolo_datasets import write_dataset

CONF_DIRECTORY = Path(conf.__file__).parent
OPTIONS = [f"{file.parent.name}={file.stem}" for file in sorted(CONF_DIRECTORY.glob("*/*.yaml"))]
UAV_OPTION_PREFIXES = (
    "mission=",
    "drone=",
    "fleet=cameras",
    "planner=",
    "model=yolo",
    "data=scenes",
    "data=yolo",
    "partition=site",
    "train=detector",
    "scenario=uav",
)
NETWORKS_MODULE = "tests.support.networks"


class OverLimitPolicy:
    """Requests more samples than any device allows."""

    def choose(self, state):
        return [Choice(samples=500) for _ in state.devices]


@pytest.mark.slow
@pytest.mark.parametrize("option", [option for option in OPTIONS if not option.startswith(UAV_OPTION_PREFIXES)])
def test_every_shipped_sensing_config_builds(config, option):
    if option.endswith(("mnist", "=arrays", "=images", "=multiview", "=views")):
        with pytest.raises(BadInputError, match=r"MNIST is missing|data.root|needs data with views"):
            TrainingLoop(config(option))
    elif option == "model=conv1d":
        with pytest.raises(BadInputError, match=r"conv1d needs samples of shape \(channels, time\)"):
            TrainingLoop(config(option))
    else:
        assert TrainingLoop(config(option))


@pytest.mark.slow
@pytest.mark.parametrize("option", [option for option in OPTIONS if option.startswith(UAV_OPTION_PREFIXES)])
def test_every_shipped_uav_config_builds(config, option, tmp_path):
    write_dataset(tmp_path)
    overrides = ["scenario=uav", option]
    if option == "data=scenes":
        overrides += ["data.train=4", "data.held_out=2"]
    else:
        overrides += ["data=yolo", "data.root=."]
    if option == "fleet=cameras":
        overrides.append("policy=paper")
    if option == "partition=site":
        overrides.append("partition.pattern='\\d+'")
    assert TrainingLoop(config(*overrides))


def test_the_mnist_scenario_is_the_papers_section_v(config):
    mnist = config("scenario=mnist")
    assert (mnist.devices, mnist.rounds, mnist.train.local_steps, mnist.train.batch_size) == (10, 100, 5, 16)
    modalities = mnist.fleet.modalities.values()
    assert [(modality.noise_figure, modality.rate_hz) for modality in modalities] == [(1, 20), (0.5, 10), (0.2, 1)]
    assert (mnist.fleet.resolutions, mnist.fleet.max_power_w, mnist.fleet.max_samples) == ((1, 2, 4), 1, 50)


def test_sample_count_policy_has_the_same_weights_as_paper_policy(config):
    assert config("policy=sample_count").policy | {"_target_": ""} == config("policy=paper").policy | {"_target_": ""}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("roundz=3", "roundz"),
        ("data.root=x", "data.root: there is no such key"),
        ("out=", "out: the path is empty"),
        ("fleet.modalities.m1.rate_hz=1e-320", "m1.rate_hz: .*outside the range"),
        (f"model._target_={NETWORKS_MODULE}.WithAuxiliaryOutput", "model: in training .*a tuple"),
        (f"model._target_={NETWORKS_MODULE}.build_mlp policy=fixed policy.samples=1", "model: .*batch of 1"),
        (f"policy=oracle policy._target_={__name__}.OverLimitPolicy", "policy: samples is 500"),
        ("+roundz=3", "roundz: there is no such key"),
        ("+train.momentum=0.9", "train.momentum: there is no such key"),
        ("+policy.energy_wieght=1", "policy.energy_wieght: there is no such key"),
        ("+data.rot=x", "data.rot: there is no such key"),
        ("+model.depth=3", "model.*depth"),
        ("~train.batch_size", "train.batch_size: a value is required"),
        ("policy=papr", "policy/papr"),
        ("engine=ray", "engine: .*'ray'"),
        ("rounds=0", "rounds: "),
        ("rounds=2.5", "rounds: "),
        ("rounds=${nothing}", "nothing"),
        ("rounds=100000 devices=1000", "limit is 20,000,000"),
        ("wire_bits=4", "wire_bits: .*32, 16 or 8, but it is 4"),
        ("wire_bits=8 devices=4000 model=mlp model.hidden=[400]", "wire_bits: .*limit is 4,096 MiB"),
        ("seed=-1", "seed: "),
        ("name=../up", "name: "),
        ("train.learning_rate=nan", "train.learning_rate: "),
        ("fleet.max_power_w=-1", "fleet.max_power_w: .*-1"),
        ("+fleet.groups.dual.max_power_w=-1", "fleet.groups.dual.max_power_w: "),
        ("fleet.modalities.m2.rate_hz=inf", "fleet.modalities.m2.rate_hz: "),
        ("fleet.groups.single.sensors=[]", "fleet.groups.single.sensors: the sensor suite is empty"),
        ("fleet.groups.single.sensors=[m9]", "groups.single.sensors names .*m9"),
        ("fleet.resolutions=[]", "resolutions is empty"),
        ("policy.floor_weight=0", "policy.floor_weight: "),
        ("policy.energy_weight=-1", "policy.energy_weight: "),
        ("policy.sensitivity=1e308", "policy: .*too large"),
        ("policy=fixed policy.power_w=-0.5", r"policy.power_w: .*-0\.5"),
        ("policy=fixed policy.power_w=2", "power_w is 2.0, .*max_power_w=1"),
        ("policy=fixed policy.modality=m3", "modality is m3, .*single"),
        ("policy=fixed policy.resolution=3", "resolution is 3"),
        ("policy=fixed policy.samples=51", "samples is 51"),
        ("partition=dirichlet partition.concentration=0", "partition.concentration: "),
        ("devices=4001", "devices is 4001"),
        ("devices=3000 partition=shards", "shards_per_device"),
        ("scenario=mnist data.root=nowhere", "nowhere/MNIST/raw"),
        ("model._target_=no.such.Net", "model: .*no.such.Net"),
        ("model._target_=torch.nn.Identity", "model: .*logits"),
        ("+model.classes=3", r"model: .*\[2, 10\]"),
        ("policy=oracle policy._target_=learning.partitions.Iid", "not a Policy"),
    ],
)
def test_bad_input_error_names_the_key_and_writes_no_files(tmp_path, overrides, message):
    with pytest.raises(BadInputError, match=message):
        fedsense.run(*overrides.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["0.10", "1e3", "true", "résumé (2)", "a=b", "[x]"])
def test_a_path_is_taken_literally(config, tmp_path, name):
    assert config(f"out={name}").out == config(f"out='{name}'").out == tmp_path / name


def test_flwr_run_overrides_are_split_like_a_command_line():
    line = r"seed=3  out='/my runs/#1' data.root=C:\data"
    assert split_overrides(line) == ["seed=3", "out=/my runs/#1", r"data.root=C:\data"]


def test_flwr_run_accepts_relative_paths_only_if_cwd_is_the_project_directory(tmp_path, monkeypatch):
    with pytest.raises(BadInputError, match="out: use an absolute path"):
        load_run_config(compose_config(["out=here"]), get_project_directory)
    assert load_run_config(compose_config([f"out={tmp_path}"]), get_project_directory).out == tmp_path
    monkeypatch.chdir(CONF_DIRECTORY.parent)
    assert load_run_config(compose_config(["out=here"]), get_project_directory).out == CONF_DIRECTORY.parent / "here"
