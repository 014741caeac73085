"""Which rounds end with a checkpoint."""

from types import SimpleNamespace

import pytest

from server_app import checkpoint


@pytest.mark.parametrize(
    ("min_interval_s", "write_time_s", "expected_rounds"),
    [
        (0, 5, list(range(1, 13))),
        (10, 0, [4, 8, 12]),  # the first round to end at least 10 s after the previous checkpoint
        (10, 1, [4, 11]),  # a write of 1 s raises the interval to 20 s
    ],
)
def test_checkpoints_follow_the_interval_and_the_write_time(monkeypatch, min_interval_s, write_time_s, expected_rounds):
    clock = SimpleNamespace(time_s=0)
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(perf_counter=lambda: clock.time_s))
    schedule = checkpoint.CheckpointSchedule(min_interval_s)
    checkpoint_rounds = []
    for round_number in range(1, 13):
        is_due = schedule.is_due()
        with schedule.time_round():
            clock.time_s += 3
        if is_due:
            with schedule.time_checkpoint():
                clock.time_s += write_time_s
            checkpoint_rounds.append(round_number)
    assert checkpoint_rounds == expected_rounds
