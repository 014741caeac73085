import cv2
import numpy as np
import pytest

import fedsense
from learning.arrays import arrays
from learning.image_folders import image_folders
from learning.multiview import multiview
from tests.support.run_files import read_repeatable_outputs, read_summary

VALUES = np.random.default_rng(0).normal(size=(30, 3)).round(3) * [1, 1000, 0.01]
LABELS = np.arange(30) // 10
CELLS = [[*map(str, row), str(label)] for row, label in zip(VALUES.tolist(), LABELS, strict=True)]
HEADER = ["a", "b", "c", "kind"]
CLASS_NAMES = {"0": "ant", "1": "bee, wild", "2": "cat"}


def format_table(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def use_text_labels(rows):
    return [[*row[:-1], f'"{CLASS_NAMES[row[-1]]}"'] for row in rows]


def load_table(tmp_path, content, name="t.csv", **options):
    (tmp_path / name).write_bytes(content.encode())
    return arrays(name, **options)


def assert_samples_equal(actual, expected):
    np.testing.assert_array_equal(actual.values, expected.values)
    np.testing.assert_array_equal(actual.labels, expected.labels)


TABLE_VARIANTS = {
    "header": format_table([HEADER, *CELLS]),
    "BOM, CRLF and blank lines": "\ufeff" + format_table([HEADER, *CELLS], end="\r\n\r\n") + ",,,\r\n",
    "BOM without a header": "\ufeff" + format_table(CELLS),
    "text labels": format_table(use_text_labels(CELLS)),
    "text labels and a header": format_table([HEADER, *use_text_labels(CELLS)]),
    "spaces after commas": format_table([HEADER, *CELLS], ", "),
    "all quoted": format_table([[f'"{cell}"' for cell in row] for row in [HEADER, *CELLS]]),
    "labels as 1.0 and from 1": format_table([[*row[:-1], f"{int(row[-1]) + 1}.0"] for row in CELLS]),
    "pandas' numbered header": format_table([["0", "1", "2", "0"], *CELLS]),
    "wavelengths as the header": format_table([["400", "410", "450", "Label"], *CELLS]),
    "pandas' index": format_table([["", *HEADER], *([str(index), *row] for index, row in enumerate(CELLS))]),
    "an index without a header": format_table([[str(index + 1), *row] for index, row in enumerate(CELLS)]),
    "label first": format_table([["label", *HEADER[:3]], *([row[-1], *row[:-1]] for row in CELLS)]),
    "text labels first": format_table([[row[-1], *row[:-1]] for row in use_text_labels(CELLS)]),
    "a comma after each row": format_table([HEADER, *CELLS], end=",\n"),
    "semicolons": format_table([HEADER, *CELLS], ";"),
    "semicolons and decimal commas": format_table(CELLS, ";").replace(".", ","),
    "quoted decimal commas": format_table([[f'"{cell}"' for cell in row] for row in CELLS]).replace(".", ","),
    "tabs in a .csv file": format_table(CELLS, "\t"),
    "vertical bars": format_table([HEADER, *CELLS], "|"),
    "aligned with spaces": "".join(f"  {a:>25}{b:>25}{c:>25} {label}\n" for a, b, c, label in CELLS),
    "spaces around quotes": format_table([HEADER, *use_text_labels(CELLS)], " , "),
    "a title and a comment": "My data\n# logged at 50 Hz, indoors\n" + format_table([HEADER, *CELLS]),
    "a separator hint": "sep=;\n" + format_table([HEADER, *CELLS], ";"),
    "a quote in a name": format_table([['size 5"', *HEADER[1:]], *CELLS]),
    "a line break in a name": format_table([['"mass\n(kg)"', *HEADER[1:]], *CELLS]),
    "units in cells": format_table([HEADER, *([f"{row[0]} kg", *row[1:]] for row in CELLS)]),
    "typographic minus": format_table(CELLS).replace("-", "−"),
    "16,000 empty columns": format_table([HEADER, *CELLS], end="," * 16_000 + "\n"),
    "an empty column in the middle": format_table([[row[0], "", *row[1:]] for row in [HEADER, *CELLS]]),
    "a constant text column": format_table([["north", *row] for row in use_text_labels(CELLS)]),
    "an unnamed numeric label first": format_table([[row[-1], *row[:-1]] for row in CELLS]),
    "R's row names": format_table([HEADER, *([f'"case {index}"', *row] for index, row in enumerate(CELLS))]),
    "a coordinate named y": format_table([["acc_x", "y", "z", "kind"], *CELLS]),
}


@pytest.mark.slow
@pytest.mark.parametrize("content", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_formatting_variants_load_like_a_clean_table(tmp_path, content):
    clean = load_table(tmp_path, format_table(CELLS))
    assert (len(clean.train), len(clean.test), clean.train.shape) == (24, 6, (3,))
    dataset = load_table(tmp_path, content)
    assert_samples_equal(dataset.train, clean.train)
    assert_samples_equal(dataset.test, clean.test)


def test_csv_tsv_and_npz_give_the_same_run_and_keep_class_names(tmp_path):
    (tmp_path / "clean.csv").write_text(format_table(CELLS))
    exported_text = "\ufeff" + format_table([HEADER, *use_text_labels(CELLS)], "\t", "\r\n")
    (tmp_path / "saved.tsv").write_bytes(exported_text.encode())
    np.savez(tmp_path / "d.npz", X=VALUES, y=np.eye(3)[LABELS])
    clean, saved, archive = (
        fedsense.run("data=arrays", f"data.root={name}", "rounds=2") for name in ("clean.csv", "saved.tsv", "d.npz")
    )
    assert read_repeatable_outputs(clean) == read_repeatable_outputs(saved) == read_repeatable_outputs(archive)
    assert read_summary(saved)["class_names"] == list(CLASS_NAMES.values())


def format_with_cell(row, column, cell):
    cells = [list(row_cells) for row_cells in CELLS]
    cells[row][column] = cell
    return format_table(cells)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_with_cell(4, 1, ""), "line 5: column 1 has a missing"),
        (format_with_cell(0, 1, "NA"), "line 1: column 1 has a missing"),
        (format_with_cell(4, 1, "nan"), "line 5: column 1 has a missing"),
        (format_with_cell(4, 1, "inf"), "line 5: column 1 has a missing or non-finite"),
        (format_with_cell(4, 1, "about 3"), "line 5: column 1 has 'about 3', which is not a number"),
        (format_with_cell(4, 1, "12abc"), "line 5: column 1 has '12abc', which is not a number"),
        (format_with_cell(4, 3, "x"), "line 5: column 3 has 'x', which is not a number"),
        (format_with_cell(4, 1, "1,5"), "line 5: 5 fields separated by ',', but line 1 has 4"),
        (format_table([*CELLS[:7], CELLS[7][:2], *CELLS[8:]]), "line 8: 2 fields"),
        (format_with_cell(4, 3, '"0'), "line 5: invalid quoting"),
        (format_with_cell(4, 3, ""), "line 5: column 3 has a missing"),
        (format_with_cell(4, 3, "-"), "line 5: column 3 has a missing"),
        (format_table([["400", "410", "450", "fruit"], *CELLS]), "line 1: this may be a header"),
        (format_table([HEADER, *CELLS, ["Total", "1", "2", "30"]]), "line 32: 'Total' marks a summary row"),
        (format_table([HEADER, ["m", "kg", "s", "-"], *CELLS]), "line 2: column a has 'm'"),
        (format_table([HEADER]), "no rows below this header"),
        (format_table(use_text_labels(CELLS)).replace("cat", "Cat", 2), "look like one class"),
        ("\n\n", "is empty"),
        (
            format_table([[*row[:-1], *(str(int(row[-1] == label)) for label in "012")] for row in CELLS]),
            "could be the label: 3, 4, 5",
        ),
        (format_table([["1", "2", "3", "0"], *CELLS]), "may be a header that counts"),
    ],
)
def test_invalid_or_ambiguous_table_is_rejected(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        load_table(tmp_path, content)


def test_test_file_uses_the_scaling_and_class_ids_of_the_training_file(tmp_path):
    (tmp_path / "test.csv").write_text(format_table([HEADER, *use_text_labels(CELLS)[20:]]))
    dataset = load_table(tmp_path, format_table([HEADER, *use_text_labels(CELLS)]), test="test.csv")
    assert np.array_equal(dataset.test.values, dataset.train.values[20:])
    assert set(dataset.test.labels) == {2}
    with pytest.raises(ValueError, match=r"test\.csv has no column 'd'"):
        load_table(tmp_path, format_table([["d", "a", "c", "kind"], *use_text_labels(CELLS)]), test="test.csv")


def test_archives_tables_and_directories_give_the_same_images(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(30, 5, 5, 3), dtype=np.uint8)
    np.savez(tmp_path / "last.npz", x=pixels, y=LABELS)
    np.savez(tmp_path / "first.npz", x=pixels.transpose(0, 3, 1, 2).astype(float), y=LABELS[:, None])
    np.savetxt("rows.csv", np.column_stack([pixels.reshape(30, -1), LABELS]), "%d", ",")
    for index, (image, label) in enumerate(zip(pixels, LABELS, strict=True)):
        (tmp_path / "set" / CLASS_NAMES[str(label)]).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"set/{CLASS_NAMES[str(label)]}/{index:02}.PNG", image[..., ::-1])
    expected = arrays("last.npz").train.get_inputs(slice(None))
    assert expected.shape == (24, 3, 5, 5)
    for dataset in (arrays("first.npz"), arrays("rows.csv", shape=(5, 5, 3)), image_folders("set", 5)):
        np.testing.assert_allclose(dataset.train.get_inputs(slice(None)), expected, rtol=1e-6)


def test_scaling_preserves_small_differences_of_large_values(tmp_path):
    rows = [[str(2_400_000_000 + 3 * index), "1", str(index // 10)] for index in range(30)]
    dataset = load_table(tmp_path, format_table(rows))
    assert len(np.unique(dataset.train.values[:, 0])) == 24


@pytest.mark.parametrize(
    ("directories", "sizes"), [(["training/a", "training/b", "testing/a"], (10, 5)), (["train", "bus"], (8, 2))]
)
def test_split_directories_are_distinguished_from_class_directories(tmp_path, directories, sizes):
    for brightness, directory in enumerate(directories):
        (tmp_path / directory).mkdir(parents=True)
        for index in range(5):
            cv2.imwrite(f"{directory}/{index}.png", np.full((4, 4), brightness, np.uint8))
    dataset = image_folders(tmp_path)
    assert (len(dataset.train), len(dataset.test), len(dataset.class_names)) == (*sizes, 2)


def test_views_whose_ids_differ_are_rejected(tmp_path):
    for name, ids in (("a", range(30)), ("b", [1, 0, *range(2, 30)])):
        (tmp_path / f"{name}.csv").write_text(
            format_table([["id", *HEADER], *([str(index), *row] for index, row in zip(ids, CELLS, strict=True))])
        )
    with pytest.raises(ValueError, match="same ids in the same order"):
        multiview(tmp_path, features=2)


def test_an_archive_of_objects_is_not_unpickled():
    np.savez("d.npz", x=VALUES, y=LABELS.astype(object))
    with pytest.raises(ValueError, match="Python objects"):
        arrays("d.npz")


def write_views(tmp_path, sonar_labels=None):
    rng = np.random.default_rng(0)
    classes = np.arange(400) % 2
    if sonar_labels is None:
        sonar_labels = classes
    latent = rng.normal(size=(400, 2)) + 3 * classes[:, None]
    for name, width, labels in (("radar", 5, classes), ("sonar", 9, sonar_labels)):
        values = latent @ rng.normal(size=(2, width)) + 0.1 * rng.normal(size=(400, width))
        np.savetxt(tmp_path / f"{name}.csv", np.column_stack([values, labels]), delimiter=",")


def test_encoders_align_the_views_and_calibration_rows_are_excluded(tmp_path):
    write_views(tmp_path)
    dataset = multiview(tmp_path, features=2)
    assert (len(dataset.train), len(dataset.test), len(dataset.get_evaluation_samples())) == (240, 80, 160)
    radar, sonar = (encode(dataset.test.views[name]) for name, encode in dataset.encoders.items())
    assert np.square(radar - sonar).mean() < 0.1 * radar.var()
    custom_encoders = dict.fromkeys(["radar", "sonar"], lambda values: values[:, :4])
    custom = multiview(tmp_path, encoders=custom_encoders)
    assert (len(custom.train), custom.train.shape) == (320, (4,))


def test_views_that_are_not_aligned_are_rejected(tmp_path):
    write_views(tmp_path, sonar_labels=np.arange(400) // 200)
    with pytest.raises(ValueError, match=r"sample 2 has other labels in .*sonar"):
        multiview(tmp_path, features=2)
