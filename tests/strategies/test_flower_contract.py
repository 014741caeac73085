"""The server's assumptions about Flower, checked against the installed version.

Most tests run Flower's privacy wrappers and mods around both Strategies and the ClientApp, with `Strategy.start` as the
loop.
"""

from functools import cache, partial

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod, adaptiveclipping_mod, arrays_size_mod, fixedclipping_mod
from flwr.serverapp.strategy import (
    DifferentialPrivacyClientSideAdaptiveClipping,
    DifferentialPrivacyClientSideFixedClipping,
    DifferentialPrivacyServerSideAdaptiveClipping,
    DifferentialPrivacyServerSideFixedClipping,
)
from flwr.superlink.grid import HttpGrid, InMemoryGrid

from client_app.app import app
from fedsense.engines.local import LocalGrid
from learning.data.dataset import Dataset, LabelledSamples
from sensing.baselines import OraclePolicy
from server_app.config.composition import compose_config
from server_app.config.run_config import load_run_config
from server_app.deployment import prepare_deployment
from strategies.coordination.flower_contract import format_client_error, is_deployment_grid, is_ray_simulation_grid
from strategies.errors import BadInputError, RunError
from strategies.protocol.messages import from_record, to_record
from strategies.sensing_strategy import SensingStrategy
from strategies.uav_strategy import UavStrategy
from tests.strategies.helpers import get_initial_arrays
from tests.support.fake_grid import FakeGrid, create_error_reply
from tests.support.run_files import TINY_MISSION
from uav.baselines import FixedWorkloadPlanner

SMALL_RUN = (
    f"data._target_={__name__}.create_dataset",
    "model=mlp",
    "model.hidden=[4]",
    "devices=4",
    "train.local_steps=2",
    "train.stacked=false",
)
NODE_COUNT = 2
SMALL_NORM = 1e-3
HUGE_NORM = 1e9
ADAPTIVE_WRAPPERS = DifferentialPrivacyServerSideAdaptiveClipping, DifferentialPrivacyClientSideAdaptiveClipping


def create_dataset():
    """Return random 28×28 images of ten classes, which load faster than the digits."""
    images = np.random.default_rng(0).integers(256, size=(200, 1, 28, 28), dtype=np.uint8)
    samples = LabelledSamples(images, np.arange(200) % 10)
    return Dataset(samples, samples)


def wrap_strategy(wrapper_type, strategy, clipping_norm, noise_multiplier=0.0):
    if wrapper_type in ADAPTIVE_WRAPPERS:
        return wrapper_type(strategy, noise_multiplier, NODE_COUNT, initial_clipping_norm=clipping_norm)
    return wrapper_type(strategy, noise_multiplier, clipping_norm, NODE_COUNT)


def build_client_app(*mods):
    """Add mods to the ClientApp as docs/flower.md shows."""
    client_app = ClientApp()
    client_app.train(mods=list(mods))(app)
    client_app.train("fly", mods=list(mods))(app)
    client_app.query()(app)
    return client_app


def create_local_dp_mod(clipping_norm, sensitivity=0.0):
    return LocalDpMod(clipping_norm, sensitivity, epsilon=1, delta=1e-5)


def run_rounds(strategy, wrap=None, mods=(), round_count=2, grid=None):
    """Return the global weights before the first round and after each one, as rows."""
    history = []
    outermost = wrap(strategy) if wrap else strategy
    outermost.start(
        grid or LocalGrid(build_client_app(*mods), NODE_COUNT),
        get_initial_arrays(strategy),
        num_rounds=round_count,
        evaluate_fn=lambda _, arrays: history.append(from_record(arrays)),
    )
    return np.array(history)


def compute_step_norms(history):
    return np.linalg.norm(np.diff(history.astype(float), axis=0), axis=1)


MECHANISMS = {
    "server fixed": (DifferentialPrivacyServerSideFixedClipping, None),
    "server adaptive": (DifferentialPrivacyServerSideAdaptiveClipping, None),
    "client fixed": (DifferentialPrivacyClientSideFixedClipping, fixedclipping_mod),
    "client adaptive": (DifferentialPrivacyClientSideAdaptiveClipping, adaptiveclipping_mod),
    "local": (None, None),
}


def run_with_clipping(strategy, mechanism, clipping_norm, **options):
    if mechanism == "local":
        return run_rounds(strategy, mods=[create_local_dp_mod(clipping_norm)], **options)
    wrapper_type, mod = MECHANISMS[mechanism]
    wrap = partial(wrap_strategy, wrapper_type, clipping_norm=clipping_norm)
    return run_rounds(strategy, wrap, [mod] if mod else [], **options)


@cache
def build_config(*overrides):
    return load_run_config(compose_config(overrides))


def build_sensing_strategy(*overrides, **options):
    return SensingStrategy(build_config(*SMALL_RUN, *overrides), OraclePolicy(), **options)


def build_uav_strategy():
    setup = build_config(*TINY_MISSION, "mission.compute.min_samples=1", "seed=10")  # one UAV drops out of round 1
    return UavStrategy(setup, setup.mission, FixedWorkloadPlanner(samples=2), rounds=2)


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("fraction", [1, 0.25], ids=["all devices train", "one node does not train"])
def test_a_huge_clipping_norm_equals_the_unwrapped_run(mechanism, fraction):
    expected = run_rounds(build_sensing_strategy(fraction=fraction), round_count=3)
    actual = run_with_clipping(build_sensing_strategy(fraction=fraction), mechanism, HUGE_NORM, round_count=3)
    assert compute_step_norms(expected).min() > 5 * SMALL_NORM
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_round_moves_the_model_by_at_most_the_clipping_norm(mechanism):
    step_norms = compute_step_norms(run_with_clipping(build_sensing_strategy(), mechanism, SMALL_NORM))
    # Both nodes are clipped, so an adaptive wrapper multiplies its norm by exp(0.2 × (1 − 0.5)).
    growth = np.exp(0.1) if "adaptive" in mechanism else 1
    limits = np.array([SMALL_NORM, SMALL_NORM * growth])
    assert (step_norms <= limits).all()
    assert (step_norms > 0.3 * limits).all()


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_update_of_a_single_training_node_is_scaled_to_the_clipping_norm(mechanism):
    start, unclipped = run_rounds(build_sensing_strategy(fraction=0.25), round_count=1)
    _, clipped = run_with_clipping(build_sensing_strategy(fraction=0.25), mechanism, SMALL_NORM, round_count=1)
    update = unclipped - start
    np.testing.assert_allclose(clipped - start, update * SMALL_NORM / np.linalg.norm(update), rtol=0, atol=1e-7)


@pytest.mark.slow
def test_a_uav_round_with_a_dropout_is_clipped():
    strategy = build_uav_strategy()
    expected = run_rounds(strategy, round_count=1)
    assert sorted(report.trained for report in strategy.reports) == [0, 2]
    assert compute_step_norms(expected)[0] > 0.5
    actual = run_with_clipping(strategy, "server fixed", HUGE_NORM, round_count=1)
    np.testing.assert_array_equal(actual, expected)
    for mechanism in ("server fixed", "client adaptive"):
        history = run_with_clipping(strategy, mechanism, 0.1, round_count=1)
        assert compute_step_norms(history)[0] == pytest.approx(0.1, rel=1e-3)


def test_noise_has_the_standard_deviation_that_flower_states(monkeypatch):
    monkeypatch.setattr(np.random, "normal", np.random.default_rng(0).normal)
    run_one_round = partial(run_rounds, round_count=1)
    noiseless = run_one_round(build_sensing_strategy())[1]

    wrap = partial(wrap_strategy, DifferentialPrivacyServerSideFixedClipping, clipping_norm=10, noise_multiplier=0.01)
    central_noise = run_one_round(build_sensing_strategy(), wrap)[1] - noiseless
    assert central_noise.dtype == np.float32
    assert central_noise.std() == pytest.approx(0.01 * 10 / NODE_COUNT, rel=0.05)

    local_noise = run_one_round(build_sensing_strategy(), mods=[create_local_dp_mod(10, 0.01)])[1] - noiseless
    node_std = 0.01 * np.sqrt(2 * np.log(1.25 / 1e-5))
    assert local_noise.std() == pytest.approx(node_std / np.sqrt(NODE_COUNT), rel=0.05)


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_checkpoint_and_resume_rounds_work_under_clipping(mechanism):
    def run_and_resume(run):
        first = build_sensing_strategy()
        first.request_client_state()
        run(first, round_count=1)
        resumed = build_sensing_strategy()
        resumed.restore_state(first.get_state())
        return first.get_state()["nodes/ledger.totals"].tolist(), run(resumed, round_count=1)

    _, expected = run_and_resume(run_rounds)
    totals, actual = run_and_resume(partial(run_with_clipping, mechanism=mechanism, clipping_norm=HUGE_NORM))
    assert totals == [[0, 50]] * 4
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("wire_bits", [16, 8])
def test_clipping_of_encoded_updates_is_refused(mechanism, wire_bits):
    with pytest.raises((BadInputError, TypeError), match=r"needs? wire_bits=32"):
        run_with_clipping(build_sensing_strategy(f"wire_bits={wire_bits}"), mechanism, HUGE_NORM)


def test_a_resync_does_not_bypass_a_server_side_wrapper():
    strategy = build_sensing_strategy("wire_bits=8")
    history = run_rounds(strategy, round_count=1)
    wrapper = wrap_strategy(DifferentialPrivacyServerSideFixedClipping, strategy, SMALL_NORM)
    restarted_nodes = LocalGrid(app, NODE_COUNT)
    requests = wrapper.configure_train(2, to_record(history[-1]), ConfigRecord(), restarted_nodes)
    with pytest.raises(TypeError, match="need wire_bits=32"):
        wrapper.aggregate_train(2, restarted_nodes.send_and_receive(requests))


def test_a_mod_that_does_not_read_weights_works_with_encoded_updates():
    expected = run_rounds(build_sensing_strategy("wire_bits=8"))
    np.testing.assert_array_equal(run_rounds(build_sensing_strategy("wire_bits=8"), mods=[arrays_size_mod]), expected)


def test_client_side_clipping_without_its_mod_is_refused():
    wrap = partial(wrap_strategy, DifferentialPrivacyClientSideFixedClipping, clipping_norm=SMALL_NORM)
    with pytest.raises(RunError, match=r"above clipping_norm=0.001.*fixedclipping_mod"):
        run_rounds(build_sensing_strategy(), wrap)


def test_a_clipping_mod_without_its_wrapper_is_refused():
    with pytest.raises(RunError, match="requires the key 'clipping_norm'"):
        run_rounds(build_sensing_strategy(), mods=[fixedclipping_mod])


def test_a_round_that_a_wrapper_skips_stops_the_run():
    def reply_with_error(message, context, call_next):
        return Message(Error(0, "out of memory"), reply_to=message)

    wrap = partial(wrap_strategy, DifferentialPrivacyServerSideFixedClipping, clipping_norm=1)
    with pytest.raises(RunError, match="Round 1 was not aggregated"):
        run_rounds(build_sensing_strategy(), wrap, [reply_with_error], round_count=1)


def test_a_deployed_run_is_clipped_and_no_retry_bypasses_the_wrapper():
    grid = FakeGrid(NODE_COUNT)
    setup, registry, _ = prepare_deployment(build_config(*SMALL_RUN, "quorum=1"), grid)
    strategy = SensingStrategy(setup, OraclePolicy(), roster=registry)
    history = run_with_clipping(strategy, "server fixed", SMALL_NORM, grid=grid)
    assert 0 < compute_step_norms(history).max() <= SMALL_NORM

    wrapper = wrap_strategy(DifferentialPrivacyServerSideFixedClipping, strategy, SMALL_NORM)
    first_request, _ = wrapper.configure_train(3, to_record(history[-1]), ConfigRecord(), grid)
    with pytest.raises(RunError, match="would bypass any wrapper"):
        wrapper.aggregate_train(3, grid.send_and_receive([first_request]))


def test_initial_arrays_in_another_layout_are_refused():
    strategy = build_sensing_strategy()
    vector = from_record(get_initial_arrays(strategy))
    for arrays in (ArrayRecord(strategy.model.state_dict()), to_record(vector.astype(float)), to_record(vector[1:])):
        with pytest.raises(BadInputError, match="one float32 array named flat with 3,190 values"):
            strategy.start(LocalGrid(app), arrays)


def test_flowers_grids_are_distinguished_by_type():
    grids = object.__new__(HttpGrid), object.__new__(InMemoryGrid), LocalGrid(app)
    assert [is_deployment_grid(grid) for grid in grids] == [True, False, False]
    assert [is_ray_simulation_grid(grid) for grid in grids] == [False, True, False]


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [
        (RunError("the camera is off"), "the camera is off"),
        (BadInputError("two\nlines with <'quotes'>"), "two\nlines with <'quotes'>"),
        (OSError("disk full"), "OSError: disk full"),
        (np.linalg.LinAlgError("singular matrix"), "LinAlgError: singular matrix"),
    ],
)
def test_a_client_exception_is_parsed_from_the_error_that_flower_builds(error, expected_message):
    (node_id,) = LocalGrid(app).get_node_ids()
    request = Message(RecordDict(), node_id, MessageType.TRAIN)
    assert format_client_error(create_error_reply(request, error).error) == expected_message
