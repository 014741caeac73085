import gzip
import struct

import numpy as np
import pytest

import fedsense
from learning.mnist import digits, mnist
from tests.support.run_files import read_summary

PIXELS = np.random.default_rng(0).integers(256, size=(50, 28, 28), dtype=np.uint8)  # synthetic
LABELS = np.arange(50, dtype=np.uint8) % 10


def write_mnist(root, suffix):
    raw_directory = root / "MNIST" / "raw"
    raw_directory.mkdir(parents=True)
    for split, rows in (("train", slice(40)), ("t10k", slice(40, 50))):
        for name, array in (("images-idx3", PIXELS[rows]), ("labels-idx1", LABELS[rows])):
            content = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
            (raw_directory / f"{split}-{name}-ubyte{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    return raw_directory


def test_digits_has_a_balanced_and_disjoint_test_set():
    dataset = digits()
    assert np.bincount(dataset.train.labels).tolist() == [400] * 10
    assert np.bincount(dataset.test.labels).tolist() == [100] * 10
    assert not set(map(bytes, dataset.train.values)) & set(map(bytes, dataset.test.values))
    inputs = dataset.test.get_inputs(slice(None))
    assert (inputs.shape, inputs.min(), inputs.max()) == ((1000, 1, 28, 28), 0, 1)


def test_validation_split_uses_only_training_samples():
    dataset = digits()
    validation_split = dataset.create_validation_split()
    images = [*validation_split.train.values, *validation_split.test.values]
    assert sorted(map(bytes, images)) == sorted(map(bytes, dataset.train.values))
    assert len(validation_split.test) == 670


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_reads_compressed_and_uncompressed_files_and_writes_nothing(tmp_path, suffix):
    write_mnist(tmp_path, suffix)
    initial_files = sorted(tmp_path.rglob("*"))
    dataset = mnist(tmp_path)
    assert np.array_equal(dataset.train.values[:, 0], PIXELS[:40])
    assert np.array_equal(dataset.test.labels, LABELS[40:])
    assert sorted(tmp_path.rglob("*")) == initial_files


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("corrupt", [lambda b: b[:-9], lambda b: b[:10], lambda b: b"", lambda b: b"<html>404</html>"])
def test_error_names_a_corrupt_file(tmp_path, suffix, corrupt):
    file = write_mnist(tmp_path, suffix) / f"t10k-images-idx3-ubyte{suffix}"
    file.write_bytes(corrupt(file.read_bytes()))
    with pytest.raises(ValueError, match=f"{file.name} is damaged"):
        mnist(tmp_path)


def test_mismatched_label_count_is_rejected(tmp_path):
    raw_directory = write_mnist(tmp_path, "")
    (raw_directory / "train-labels-idx1-ubyte").write_bytes((raw_directory / "t10k-labels-idx1-ubyte").read_bytes())
    with pytest.raises(ValueError, match="train-labels-idx1-ubyte"):
        mnist(tmp_path)


def test_the_mnist_scenario_runs_from_a_relative_root(tmp_path):
    write_mnist(tmp_path / "my data", ".gz")
    assert read_summary(fedsense.run("scenario=mnist", "data.root=my data", "rounds=2"))["status"] == "completed"
