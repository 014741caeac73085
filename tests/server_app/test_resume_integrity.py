"""A resume rejects changed inputs and damaged checkpoints, and accepts tables that were saved again."""

import csv
import io
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import fedsense
from fedsense.comparing.results import read_result
from server_app.checkpoint import Checkpoint
from server_app.output.event_log import EventLog
from server_app.output.run_directory import RunDirectory
from strategies.coordination.node_registry import NodeEvent
from strategies.errors import BadInputError
from tests.support.run_files import read_repeatable_outputs, read_table
from tests.support.small_runs import TABLE_RUN, interrupt_run, read_files, write_table

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def interrupted_run():
    """Return the directory of a run with a checkpoint of round 2 and the rows of round 3."""
    write_table()
    interrupt_run(fedsense.run, *TABLE_RUN, "out=run")
    return Path("run")


def assert_rejected(message, *overrides):
    files_before = read_files("run")
    with pytest.raises(BadInputError, match=message):
        fedsense.run("resume=run", *overrides)
    assert read_files("run") == files_before


@pytest.mark.slow
def test_changed_data_are_rejected_and_moved_data_accepted(interrupted_run, capsys):
    expected = read_repeatable_outputs(fedsense.run(*TABLE_RUN))
    shutil.copy("table.csv", "moved.csv")
    write_table(seed=1)
    assert_rejected(r"the content of data\.root=.*table\.csv has changed")
    assert_rejected(r"the content of data\.root=.*table\.csv has changed", *TABLE_RUN)
    Path("table.csv").unlink()
    assert_rejected(r"data\.root=.*table\.csv .* cannot be read")
    assert_rejected("differ in data", *TABLE_RUN, "data.root=moved.csv", "data.test=moved.csv")
    assert read_repeatable_outputs(fedsense.run(*TABLE_RUN, "data.root=moved.csv", "resume=run")) == expected
    assert "resumed after round 2" in capsys.readouterr().out
    write_table(seed=1)
    with pytest.raises(BadInputError, match=r"table\.csv has changed"):
        fedsense.sweep("run", "resume=run", "hydra/launcher=basic")


def test_an_edited_module_and_noise_file_are_named(monkeypatch, tmp_path):
    source = "from learning.objectives import Objective\nclass Loss(Objective): ...\n"
    Path("user_loss.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    write_table()
    np.save("noise.npy", [1.0, 2.0])
    noise = "+fleet.modalities.m1.noise={kind:diagonal,variances:noise.npy}"
    interrupt_run(fedsense.run, *TABLE_RUN, "objective._target_=user_loss.Loss", noise, "out=run")
    del sys.modules["user_loss"]
    Path("user_loss.py").write_text(source + "SCALE = 2\n")
    assert_rejected(r"the content of objective\._target_=user_loss\.Loss has changed")
    Path("user_loss.py").write_text(source)
    np.save("noise.npy", [2.0, 1.0])
    assert_rejected(r"the content of fleet\.modalities\.m1\.noise\.variances=.*noise\.npy has changed")


@pytest.mark.slow
def test_damage_to_any_byte_of_a_checkpoint_is_rejected_with_advice(interrupted_run):
    file = interrupted_run / "checkpoint.safetensors"
    content = file.read_bytes()
    for index in range(len(content)):
        file.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        with pytest.raises(ValueError, match=r"is damaged.*delete checkpoint\.safetensors"):
            Checkpoint.read(RunDirectory(interrupted_run))
    file.write_bytes(content[:-100] + bytes(100))
    assert_rejected("checksum does not match")
    file.unlink()
    assert read_repeatable_outputs(fedsense.run("resume=run")) == read_repeatable_outputs(fedsense.run(*TABLE_RUN))


@pytest.mark.slow
def test_lost_or_unreadable_rows_are_rejected(interrupted_run):
    def cut_second_round(text):
        return "".join(text.splitlines(keepends=True)[:3])[:-3]

    for name, edit, message in (
        ("journal.jsonl", lambda text: text.replace("50", "51", 1), "journal.jsonl is damaged"),
        ("journal.jsonl", lambda text: text.partition("\n")[0], "expected 2, found 1"),
        ("rounds.csv", lambda text: text.replace("\n1,", "\n2,"), "row 1 is missing"),
        ("rounds.csv", cut_second_round, "truncated in its last row"),
        ("rounds.csv", lambda text: text.replace("accuracy", "score"), "has the columns"),
        ("devices.csv", lambda text: text.replace("\n1,1,", "\n1,0,"), "row 2 is missing"),
        ("devices.csv", lambda text: text.replace(",50,", ',"1,050",', 1), "line 2: samples is '1,050'"),
    ):
        original = (interrupted_run / name).read_text()
        (interrupted_run / name).write_text(edit(original))
        assert_rejected(message)
        (interrupted_run / name).write_text(original)


def rewrite_cells(text, format_number=str, **dialect):
    def format_cell(cell):
        return format_number(cell) if cell[:1].isdigit() else cell

    output = io.StringIO()
    csv.writer(output, **dialect).writerows(map(format_cell, row) for row in csv.reader(io.StringIO(text)))
    return output.getvalue()


TEXT_EDITS = {
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no final newline": str.rstrip,
    "blank lines": lambda text: text.replace("\n", "\n\n"),
}
TABLE_EDITS = TEXT_EDITS | {
    "quotes": lambda text: rewrite_cells(text, quoting=csv.QUOTE_ALL),
    "scientific notation": lambda text: rewrite_cells(text, lambda cell: f"{float(cell):.17E}"),
    "decimal commas": lambda text: rewrite_cells(text, lambda cell: cell.replace(".", ","), delimiter=";"),
    "empty columns": lambda text: text.replace("\n", ",,\n"),
}


def parse_numbers(rows):
    return [{name: float(cell) if cell[:1].isdigit() else cell for name, cell in row.items()} for row in rows]


@pytest.mark.slow
def test_files_that_were_saved_again_lose_no_rows(interrupted_run):
    reference = fedsense.run(*TABLE_RUN)
    event = NodeEvent("uav é", "late", 'no reply, "twice"\nin a row')
    EventLog(RunDirectory(interrupted_run)).append_events(1, [event])
    initial_rows = parse_numbers(read_table(interrupted_run, "rounds"))
    for edit_name, edit in TABLE_EDITS.items():
        directory = Path(shutil.copytree(interrupted_run, edit_name))
        for file in directory.glob("*.csv"):
            if not (file.stem == "events" and edit_name in ("blank lines", "empty columns")):  # these edit its cell
                file.write_text(edit(file.read_text()), newline="")
        journal = directory / "journal.jsonl"
        journal.write_text(TEXT_EDITS.get(edit_name, str)(journal.read_text()), newline="")
        assert read_result(directory).rounds["accuracy"].tolist() == [row["accuracy"] for row in initial_rows]

        fedsense.run(f"resume={directory}")
        EventLog(RunDirectory(directory)).append_events(4, [event])
        expected_events = [{"round": round_number, **event._asdict()} for round_number in ("1", "4")]
        assert read_table(directory, "events") == expected_events, edit_name
        assert parse_numbers(read_table(directory, "rounds"))[:2] == initial_rows[:2], edit_name
        assert read_repeatable_outputs(directory) == read_repeatable_outputs(reference), edit_name


def test_a_report_takes_exact_results_from_a_rounded_and_sorted_table():
    write_table()
    directory = fedsense.run(*TABLE_RUN)
    expected = read_result(directory).final
    file = directory / "rounds.csv"
    header, *lines = rewrite_cells(file.read_text(), lambda cell: f"{float(cell):.1f}").splitlines()
    file.write_text("\n".join([header, *reversed(lines)]))
    assert read_result(directory).final == expected
    assert read_result(directory).rounds["round"].tolist() == [1, 2, 3, 4]
    file.write_text(file.read_text().replace(".0,", "%,", 1))
    with pytest.raises(BadInputError, match=r"rounds\.csv, line 2: round is '4%'"):
        read_result(directory)
