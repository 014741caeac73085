"""Stores of format 1, written here without the product's code."""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from learning.images.pixel_range import PixelRange
from strategies.errors import BadInputError
from tests.support.device_fixtures import IMAGE_SCHEMA, create_device, read_training_data, sense_round, write_inbox_file

FORMAT_1_SCHEMA = """
    CREATE TABLE batches (
        run_id TEXT, round INTEGER, samples INTEGER, energy_j REAL, energy_measured INTEGER, model_labelled INTEGER,
        notices TEXT, PRIMARY KEY (run_id, round));
    CREATE TABLE samples (
        id INTEGER PRIMARY KEY, run_id TEXT, round INTEGER, kind TEXT, label TEXT, name TEXT, model_labelled INTEGER);
    CREATE TABLE contents (id INTEGER PRIMARY KEY, data BLOB);
    CREATE TABLE marks (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
    PRAGMA application_id = 1179864659;
    PRAGMA user_version = 1;
"""


def write_format_1_store(pixels):
    """Write a store whose round 1 ingested the inbox's file b/1.png."""
    content = write_inbox_file("b/1.png", pixels).read_bytes()
    Path("data").mkdir()
    with closing(sqlite3.connect("data/samples.sqlite")) as connection, connection:
        connection.executescript(FORMAT_1_SCHEMA)
        connection.execute("INSERT INTO batches VALUES ('run', 1, 1, 0.25, 0, 0, '[]')")
        connection.execute("INSERT INTO samples VALUES (1, 'run', 1, 'image', 'b', 'b/1.png', 0)")
        connection.execute("INSERT INTO contents VALUES (1, ?)", (content,))
        connection.execute(
            "INSERT INTO marks VALUES (?, '')", (f"taken b/1.png {hashlib.sha256(content).hexdigest()}",)
        )


def test_store_opens_with_all_samples_and_its_run_resumes():
    write_format_1_store(np.full((8, 8), 51, np.uint8))
    write_inbox_file("a/2.png", np.full((8, 8), 102, np.uint8))
    device = create_device()
    assert device.get_capabilities("node").stored == 1
    assert sense_round(device, 1, 5, IMAGE_SCHEMA)[:2] == (1, 0.25)
    assert sense_round(device, 2, 5, IMAGE_SCHEMA).sample_count == 1
    inputs, labels = read_training_data(device, schema=IMAGE_SCHEMA)
    assert inputs[:, 0, 0, 0].tolist() == pytest.approx([0.2, 0.4])
    assert labels == [1, 0]


def test_16_bit_images_stop_their_old_run_but_are_used_by_a_new_one():
    write_format_1_store(np.full((8, 8), 7800, np.uint16))
    schema = IMAGE_SCHEMA.model_copy(update={"pixel_range": PixelRange(low=7700, high=7900)})
    sense_round(create_device(), 1, 5, schema, run_id="new")
    assert np.unique(
        read_training_data(create_device(), schema=schema, run_id="new", max_earlier_samples=1)[0]
    ).tolist() == [0.5]
    with pytest.raises(BadInputError, match="began with the upper 8 bits of 1 stored 16-bit images"):
        sense_round(create_device(), 2, 5, IMAGE_SCHEMA)
