"""Names from users' files come out as text in every page, table, figure and terminal."""

import csv
import io
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from matplotlib.backends.backend_agg import RendererAgg

import fedsense
from fedsense.comparing import report
from server_app.output.event_log import EventLog
from server_app.output.run_directory import RunDirectory
from server_app.reports.escaping import encode_csv
from strategies.coordination.node_registry import NodeEvent
from strategies.errors import BadInputError
from tests.support.run_files import TINY_MISSION, read_table
from tests.support.synthetic_results import write_run
from tests.support.yolo_datasets import SPLITS_YAML, write_dataset

SPECIAL_TEXT = '=1+1<script>$\\frac$[bold]&amp;"q",\x1b[2J\n@x'
PAGE_TEXT = SPECIAL_TEXT.replace("\x1b", r"\x1b")
SINGLE_LINE_TEXT = PAGE_TEXT.replace("\n", r"\n")


class PageParser(HTMLParser):
    """Collects the text of a directory's report.html, and fails on a script element."""

    def __init__(self, directory):
        super().__init__()
        self.text = ""
        self.feed((directory / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        assert tag != "script"

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def drawn_lines(monkeypatch):
    """Return the list of lines that Matplotlib draws as plain text."""
    lines = []
    monkeypatch.setattr(
        RendererAgg, "draw_text", lambda *arguments, ismath, mtext: ismath or lines.append(arguments[4])
    )
    return lines


@pytest.fixture
def special_character_directory(tmp_path, monkeypatch, capsys):
    """Put SPECIAL_TEXT in the working directory's name, and check that the output holds no escape sequence."""
    directory = tmp_path / SPECIAL_TEXT
    directory.mkdir()
    monkeypatch.chdir(directory)
    yield directory
    stdout = capsys.readouterr().out
    assert SINGLE_LINE_TEXT in stdout
    assert "\x1b" not in stdout


def test_csv_cells_cannot_be_formulas_or_start_rows():
    cells = ["=1", "+1", "-1+1", "@a", " =1", "\t=1", "\n=1", "a\r=1", 'a,"=1', "\udcff", -1.5]
    (row,) = csv.reader(io.StringIO(encode_csv([cells]).decode(), newline=""))
    assert row == ["'=1", "'+1", "'-1+1", "'@a", "' =1", r"'\t=1", "'\n=1", r"a\r=1", 'a,"=1', r"\udcff", "-1.5"]


def test_sensing_run_escapes_names(special_character_directory):
    fleet = {"modalities": {"_hidden": {"noise_figure": 1, "rate_hz": 9}}, "resolutions": [1], "max_power_w": 1}
    fleet |= {"max_samples": 9, "groups": {SPECIAL_TEXT: {"share": 1, "sensors": ["_hidden"]}}}
    np.savez("data.npz", x=np.random.default_rng(0).random((60, 4)), y=[SPECIAL_TEXT, "other"] * 30)
    Path("mine/fleet").mkdir(parents=True)
    Path("mine/fleet/own.yaml").write_text(yaml.safe_dump(fleet))
    overrides = "hydra.searchpath=[file://mine]", "fleet=own", "data=arrays", "data.root=data.npz"
    directory = fedsense.run(*overrides, "rounds=2", "devices=2", "theory.points=1", "out=out")
    assert f"{PAGE_TEXT}_hidden" in PageParser(directory).text  # the group and its modality, in the theory's table
    assert "■\N{NO-BREAK SPACE}_hidden" in PageParser(directory).text
    assert SPECIAL_TEXT in json.loads((directory / "summary.json").read_text())["class_names"]


@pytest.mark.parametrize("override", ["name='=1+1'", "+fleet.modalities={-x: {noise_figure: 1, rate_hz: 1}}"])
def test_unsafe_run_and_modality_names_are_refused(config, override):
    with pytest.raises(BadInputError, match="should match pattern"):
        config(override)


@pytest.mark.slow
def test_uav_run_escapes_class_names(special_character_directory, drawn_lines, monkeypatch):
    detections = [torch.tensor([[0.0, 0, 9, 9, 1, 0]])]  # so that the page names the first class
    monkeypatch.setattr(
        "learning.detection.evaluation.non_max_suppression", lambda raw, *_, **__: detections * len(raw[0])
    )
    write_dataset(
        special_character_directory, description=SPLITS_YAML + yaml.safe_dump({"names": [SPECIAL_TEXT, "b", "c"]})
    )
    mission_overrides = (override for override in TINY_MISSION if not override.startswith("data."))
    directory = fedsense.run(*mission_overrides, "data=yolo", "data.root=.", "rounds=1", "out=out")
    assert f"■\N{NO-BREAK SPACE}{PAGE_TEXT}" in PageParser(directory).text
    assert PAGE_TEXT in "\n".join(drawn_lines)


def test_plan_escapes_field_names(special_character_directory, drawn_lines):
    ring = [[8, 50], [8.002, 50], [8.002, 50.002], [8, 50.002], [8, 50]]
    shapes = {
        SPECIAL_TEXT: {"type": "Polygon", "coordinates": [ring]},
        "server": {"type": "Point", "coordinates": [8, 50]},
    }
    features = [{"type": "Feature", "properties": {"name": name}, "geometry": shape} for name, shape in shapes.items()]
    Path("farm.json").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    directory = fedsense.plan(
        "mission.ground.file=farm.json", "mission.uavs=1", "drone=astro", "schedule=sequential", "out=out"
    )
    assert "<script>" in PageParser(directory).text  # of the file's path, in the config
    files = list((directory / "flights").iterdir())
    assert files
    assert not [file for file in files if "script" in file.name + file.read_text()]


def test_event_log_escapes_node_messages(tmp_path):
    log = EventLog(RunDirectory(tmp_path))
    log.append_events(1, [NodeEvent("_node", "failed", SPECIAL_TEXT)])
    assert read_table(tmp_path, "events")[0]["detail"] == f"'{PAGE_TEXT}"
    (tmp_path / "report.html").write_text("".join(log.build_report_sections()))
    assert PAGE_TEXT in PageParser(tmp_path).text


@pytest.mark.slow
def test_comparison_escapes_labels_and_errors(special_character_directory, drawn_lines, capsys):
    write_run("in/0", _hidden=SPECIAL_TEXT[:30], negative=-0.5)
    write_run(f"in/{SPECIAL_TEXT}", _hidden="_", summary={"status": "failed", "error": SPECIAL_TEXT})
    Path(write_run(f"in/broken{SPECIAL_TEXT}"), "rounds.csv").unlink()
    directory = report("in", out="out")
    label = "_hidden=" + SPECIAL_TEXT[:30]
    assert label in PageParser(directory).text
    assert PageParser(directory).text.count(PAGE_TEXT) >= 5
    assert drawn_lines.count(label) + sum(line.startswith(f"{label} ") for line in drawn_lines) >= 2  # in each legend
    groups = read_table(directory, "groups")
    runs = read_table(directory, "runs")
    assert (groups[0]["config._hidden"], groups[0]["config.negative"]) == (f"'{SPECIAL_TEXT[:30]}", "-0.5")
    assert (runs[1]["error"], runs[1]["folder"].endswith(PAGE_TEXT)) == (f"'{PAGE_TEXT}", True)
    stdout = capsys.readouterr().out
    assert re.search(rf"^{re.escape(label)} negative=-0.5 +1 +90.00", stdout, re.MULTILINE)
    print(stdout)  # for the fixture to check
