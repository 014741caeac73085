import errno
import os
import pickle
import shutil
import signal
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from client_app.device import directory_source
from client_app.device.sample_store import BatchWriter
from tests.support.device_fixtures import (
    IMAGE_SCHEMA,
    create_device,
    read_fill_values,
    read_training_data,
    sense_round,
    write_inbox_file,
)

NOISE_IMAGE = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)


def snapshot_inbox():
    return {path: (path.stat().st_ctime_ns, path.read_bytes()) for path in Path("inbox").rglob("*.npy")}


def test_files_are_ingested_oldest_first_and_not_modified():
    device = create_device()
    for name, modified_s in [("a/1.npy", 30), ("b/2.npy", 10), ("a/day/3.npy", 20)]:
        os.utime(write_inbox_file(name, modified_s), (modified_s, modified_s))
    initial_inbox = snapshot_inbox()

    assert [sense_round(device, round_number, 2).sample_count for round_number in (1, 2, 3)] == [2, 1, 0]
    assert read_fill_values(device) == [10, 20, 30]
    assert read_training_data(device)[1] == [1, 0, 0]
    assert snapshot_inbox() == initial_inbox


def test_copy_is_a_duplicate_but_new_content_with_the_same_name_and_mtime_is_not():
    device = create_device()
    file = write_inbox_file("a/1.npy", 1)
    sense_round(device, 1, 5)
    shutil.copyfile(shutil.move(file, "moved.npy"), file)
    assert sense_round(device, 1, 5, run_id="later").sample_count == 0
    status = file.stat()
    time.sleep(0.02)  # longer than a tick of the file system's clock
    os.utime(write_inbox_file("a/1.npy", 2), ns=(status.st_atime_ns, status.st_mtime_ns))
    sense_round(device, 2, 5)
    assert read_fill_values(device) == [1, 2]


def test_unchanged_files_are_not_read_again(monkeypatch):
    opened_names = []
    open_path = Path.open

    def record_open(path, *arguments):
        opened_names.append(path.name)
        return open_path(path, *arguments)

    device = create_device()
    write_inbox_file("a/old.npy", 1)
    write_inbox_file("a/damaged.npy", b"?")
    sense_round(device, 1, 5)
    write_inbox_file("a/new.npy", 2)
    monkeypatch.setattr(Path, "open", record_open)
    sense_round(device, 2, 5)
    assert opened_names == ["new.npy"]


def test_hidden_temporary_and_empty_files_are_ignored():
    device = create_device()
    content = write_inbox_file("a/good.npy", 1).read_bytes()
    for name in ("a/.x.npy", ".cache/x.npy", "a/x.npy.part", "a/x.tmp.npy", "a/~x.npy", "a/@eaDir/x.npy"):
        write_inbox_file(name, content)
    write_inbox_file("a/empty.npy", b"")
    Path("inbox/a/dangling.npy").symlink_to("nothing")
    summary = sense_round(device, 1, 10)
    assert summary.sample_count == 1
    assert summary.warnings == []


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_truncated_image_is_ingested_only_once_it_is_complete(suffix):
    device = create_device()
    content = cv2.imencode(suffix, NOISE_IMAGE)[1].tobytes()
    write_inbox_file(f"a/x{suffix}", content[:-300])
    assert sense_round(device, 1, 5, IMAGE_SCHEMA).sample_count == 0
    write_inbox_file(f"a/x{suffix}", content)
    assert sense_round(device, 2, 5, IMAGE_SCHEMA).sample_count == 1


def test_file_that_changes_within_settle_s_is_deferred_to_the_next_round():
    device = create_device('{ folder = "inbox", settle_s = 0.6 }')
    sense_round(device, 1, 5)
    write_inbox_file("a/stable.npy", 1)
    write_inbox_file("a/changing.npy", 0)
    writer = threading.Timer(0.3, write_inbox_file, ("a/changing.npy", 2))
    writer.start()
    sense_round(device, 2, 5)
    writer.join()
    sense_round(device, 3, 5)
    assert read_fill_values(device) == [1, 2]


class UnpicklingDetector:
    """Creates the file `unpickled` when it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a/x.jpg", b"text", "damaged"),
        ("a/x.npy", pickle.dumps(UnpicklingDetector()), "never loaded"),
        ("a/x.npy", np.array([UnpicklingDetector()]), "never loaded"),
        ("a/x.npy", np.nan, "not finite"),
        ("a/x.npy", np.array(["secret"]), "not finite"),
        ("a/x.npy", np.zeros(1000), "larger than the limit"),
        ("x.npy", 1, "has no class"),
    ],
    ids=range(7),
)
def test_invalid_file_is_reported_once_and_does_not_count_as_a_sample(name, content, expected_message, monkeypatch):
    monkeypatch.setattr(directory_source, "MAX_FILE_BYTES", 4000)
    device = create_device()
    os.utime(write_inbox_file(name, content), (0, 0))
    write_inbox_file("b/good.npy", 7)
    (warning,) = sense_round(device, 1, 1).warnings
    assert warning.startswith(name)
    assert expected_message in warning
    assert sense_round(device, 2, 1).warnings == []
    assert read_fill_values(device) == [7]
    assert not Path("unpickled").exists()


def test_unreadable_file_is_reported_once_and_retried(monkeypatch):
    def raise_io_error(*_):
        raise OSError(errno.EIO, "Input/output error")

    device = create_device()
    write_inbox_file("a/x.npy", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", raise_io_error)
        assert sense_round(device, 1, 1).warnings == ["a/x.npy cannot be read: Input/output error"]
        assert sense_round(device, 2, 1).warnings == []
    assert sense_round(device, 3, 1).sample_count == 1


def test_file_with_a_non_utf8_name_is_ingested_once():
    write_inbox_file(os.fsdecode(b"a/caf\xe9.npy"), 1)
    assert [sense_round(create_device(), round_number, 1).sample_count for round_number in (1, 2)] == [1, 0]


def sense_twenty_rounds(device):
    return [sense_round(device, round_number, 10).sample_count for round_number in range(1, 21)]


def kill_while_sensing(device, sample_count, delay_s):
    """Sense in a child process, and kill it `delay_s` after it has added `sample_count` samples."""
    read_end, write_end = os.pipe()
    add_sample = BatchWriter.add_sample
    added_samples = []

    def add_sample_and_notify(batch, sample):
        add_sample(batch, sample)
        added_samples.append(sample)
        if len(added_samples) == sample_count:
            os.write(write_end, b".")
            if delay_s == 0:
                time.sleep(5)  # so that it is killed before the next sample

    child_pid = os.fork()
    if child_pid == 0:
        try:
            BatchWriter.add_sample = add_sample_and_notify
            sense_twenty_rounds(device)
            time.sleep(5)
        finally:
            os._exit(1)
    os.close(write_end)
    os.read(read_end, 1)
    time.sleep(delay_s)
    os.kill(child_pid, signal.SIGKILL)
    assert os.waitpid(child_pid, 0)[1] == signal.SIGKILL
    os.close(read_end)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_each_sample_is_stored_once_after_kills_during_writes():
    device = create_device()
    for index in range(200):
        write_inbox_file(f"{'ab'[index % 2]}/{index}.npy", index)

    for sample_count in (1, 17, 10):  # between two samples
        kill_while_sensing(device, sample_count, delay_s=0)
    for delay_s in np.random.default_rng(0).uniform(0, 0.003, 5):  # after a round's last sample, around its commit
        kill_while_sensing(device, 10, delay_s)
    assert sense_twenty_rounds(device) == [10] * 20
    assert sorted(read_fill_values(device)) == list(range(200))
