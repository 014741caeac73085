"""A fingerprint changes with the content of an input, and with nothing else."""

import gzip
import importlib
import os
import shutil
import sys
from pathlib import Path

import pytest

from server_app.inputs import digests
from server_app.inputs.fingerprints import fingerprint_inputs, include_data_changes, use_imported_modules
from server_app.inputs.record import list_changed_inputs

YOLO = "learning.detection.yolo_data.yolo"
YOLO_FILES = {
    "description/data.yaml": "path: ../dataset\ntrain: images/train\nval: val.txt\nnames: [car]\n",
    "dataset/val.txt": "images/val/b.png\n",
    "dataset/images/train/a.png": "a",
    "dataset/labels/train/a.txt": "0 0.5 0.5 0.1 0.1",
    "dataset/images/val/b.png": "b",
    "dataset/images/val/unlisted.png": "c",
}
MNIST_NAMES = [f"{split}-{suffix}-ubyte" for split in ("train", "t10k") for suffix in ("images-idx3", "labels-idx1")]


def write_files(root, contents):
    for name, content in contents.items():
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_text(content)


@pytest.mark.parametrize(
    ("target", "root_name", "contents", "relevant_edits", "irrelevant_edits"),
    [
        ("learning.arrays.arrays", "a.csv", {"a.csv": "1"}, {"a.csv": "2"}, {"b.csv": ""}),
        (
            "learning.multiview.multiview",
            "",
            {"a.csv": "1", "b.tsv": "1"},
            {"b.tsv": "2", "c.csv": "1"},
            {"README.md": "", "runs/rounds.csv": "", ".hidden.csv": ""},
        ),
        (
            "learning.image_folders.image_folders",
            "",
            {"cat/1.png": "1", "dog/1.png": "2"},
            {"cat/1.png": "3", "cat/2.png": "1"},
            {"cat/Thumbs.db": "", "notes.txt": ""},
        ),
        (
            "learning.mnist.mnist",
            "",
            {f"MNIST/raw/{name}": name for name in MNIST_NAMES},
            {f"MNIST/raw/{MNIST_NAMES[3]}": ""},
            {"FashionMNIST/raw/train-images-idx3-ubyte": "", "table.csv": ""},
        ),
        (
            YOLO,
            "description/data.yaml",
            YOLO_FILES,
            {
                "dataset/images/train/a.png": "z",
                "dataset/images/train/new.png": "a",
                "dataset/labels/train/a.txt": "0 0.5 0.5 0.2 0.1",
                "dataset/labels/val/b.txt": "0 0.5 0.5 0.1 0.1",
                "dataset/val.txt": "images/val/unlisted.png\n",
                "description/data.yaml": YOLO_FILES["description/data.yaml"].replace("car", "van"),
            },
            {
                "dataset/images/val/unlisted.png": "z",
                "dataset/labels/train.cache": "",
                "description/data.yaml": "# a comment\n" + YOLO_FILES["description/data.yaml"],
            },
        ),
        (
            "user_loader.load",
            "",
            {"deep/a.bin": "1"},
            {"deep/a.bin": "2", "b": ""},
            {"runs/0/rounds.csv": "", "__pycache__/a.pyc": "", ".git/index": ""},
        ),
    ],
    ids=["table", "multiview", "images", "mnist", "yolo", "user loader"],
)
def test_a_dataset_is_identified_by_the_files_that_are_read(
    tmp_path, target, root_name, contents, relevant_edits, irrelevant_edits
):
    def compute_digest(directory):
        values = {"data": {"_target_": target, "root": str(tmp_path / directory / root_name)}}
        return fingerprint_inputs(values)["data.root"].digest

    write_files("original", contents)
    write_files("moved/elsewhere", contents | irrelevant_edits)
    assert compute_digest("moved/elsewhere") == compute_digest("original")
    for index, (name, content) in enumerate(relevant_edits.items()):
        write_files(f"edit{index}", contents | {name: content})
        assert compute_digest(f"edit{index}") != compute_digest("original"), name


def test_unpacking_mnist_does_not_change_its_fingerprint(tmp_path):
    values = {"data": {"_target_": "learning.mnist.mnist", "root": str(tmp_path)}}
    write_files("MNIST/raw", {name: name for name in MNIST_NAMES})
    expected = fingerprint_inputs(values)
    for name in MNIST_NAMES:
        Path("MNIST/raw", name).unlink()
        Path("MNIST/raw", f"{name}.gz").write_bytes(gzip.compress(name.encode()))
    assert fingerprint_inputs(values) == expected != {}


def test_every_file_that_a_config_names_is_covered():
    values = {
        "out": "out",
        "name": "name",
        "measurements": "measurements",
        "data": {"_target_": "learning.arrays.arrays", "root": "root", "test": "test", "label": "label"},
        "model": {"checkpoint": "checkpoint"},
        "partition": {"table": "table"},
        "mission": {"ground": {"file": "file"}},
        "fleet": {"modalities": {"m1": {"noise": {"kind": "full", "matrix": "matrix"}}}},
        "policy": {"_target_": "absent.Policy", "priors": ["prior"], "log_file": "log", "text": "x" * 5000},
    }
    names = "out name measurements root test label checkpoint table file matrix prior log"
    write_files(".", dict.fromkeys(names.split(), "1"))
    assert set(fingerprint_inputs(values)) == {
        *("measurements", "data.root", "data.test", "model.checkpoint", "partition.table", "mission.ground.file"),
        *("fleet.modalities.m1.noise.matrix", "policy.priors.0"),
    }


@pytest.mark.parametrize(("name", "sidecar"), [("a.shp", "a.prj"), ("a.shp", "a.DBF"), ("a.gpkg", "a.gpkg-wal")])
def test_the_sidecar_files_of_a_site_count(name, sidecar):
    def compute_digest(files):
        write_files(".", files)
        return fingerprint_inputs({"mission": {"ground": {"file": name}}})["mission.ground.file"].digest

    initial_digest = compute_digest({name: "1", sidecar: "1"})
    assert compute_digest({"a.qix": "1", "b.prj": "1"}) == initial_digest
    assert compute_digest({sidecar: "22"}) != initial_digest


def test_a_cached_digest_is_not_used_after_a_copy_that_preserves_size_and_time(monkeypatch):
    monkeypatch.setattr(digests, "_TIMESTAMP_RESOLUTION_NS", 0)
    write_files(".", {"old": "1", "new": "2"})
    for name in ("old", "new"):
        os.utime(name, ns=(0, 0))
    initial_ctime_ns = Path("old").stat().st_ctime_ns
    initial_digest = digests.hash_file(Path("old"))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", None)
        assert digests.hash_file(Path("old")) == initial_digest
    shutil.copy2("new", "old")
    while Path("old").stat().st_ctime_ns == initial_ctime_ns:
        shutil.copy2("new", "old")
    assert digests.hash_file(Path("old")) == digests.hash_file(Path("new")) != initial_digest


def test_images_that_change_during_a_run_match_neither_version(tmp_path):
    write_files(".", YOLO_FILES)
    data_config = {"_target_": YOLO, "root": str(tmp_path / "description")}
    initial = fingerprint_inputs({"data": data_config})
    assert include_data_changes(initial, data_config) == initial
    write_files(".", {"dataset/images/train/a.png": "z"})
    assert include_data_changes(initial, data_config) not in (initial, fingerprint_inputs({"data": data_config}))


def test_a_target_covers_the_user_modules_that_it_imports_without_running_them(monkeypatch, tmp_path):
    sources = {
        "user_nets/__init__.py": "raise SystemExit",
        "user_nets/deep/net.py": "import torch\nfrom .. import layers\ndef build():\n    import user_constants\n",
        "user_nets/layers.py": "from user_nets.deep import net\n",
        "user_constants.py": "WIDTH = 1\n",
        "user_nets/unused.py": "",
    }
    write_files(".", sources)
    monkeypatch.syspath_prepend(tmp_path)
    values = {
        "model": {"_target_": "user_nets.deep.net.build"},
        "server": {"_target_": "learning.server_updates.FedAdam"},
    }
    initial = fingerprint_inputs(values)
    for name, source in sources.items():
        write_files(".", sources | {name: source + "\nEDITED = True\n"})
        expected = [] if "unused" in name else ["model._target_=user_nets.deep.net.build"]
        assert list_changed_inputs(initial, fingerprint_inputs(values)) == expected, name
    write_files(".", {name: source.replace("\n", "\r\n") for name, source in sources.items()})
    assert fingerprint_inputs(values) == initial


def test_a_run_records_the_imported_version_of_an_edited_module(monkeypatch, tmp_path):
    write_files(".", {"user_policy.py": "VERSION = 1"})
    monkeypatch.syspath_prepend(tmp_path)
    values = {"policy": {"_target_": "user_policy.Policy"}}
    module = importlib.import_module("user_policy")
    try:
        initial = use_imported_modules(fingerprint_inputs(values))
        write_files(".", {"user_policy.py": "VERSION = 22"})
        assert use_imported_modules(fingerprint_inputs(values)) == initial != fingerprint_inputs(values)
        importlib.reload(module)
        assert use_imported_modules(initial) == fingerprint_inputs(values)
    finally:
        del sys.modules["user_policy"]
