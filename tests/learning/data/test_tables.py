"""The roles of a table's columns. All tables are synthetic; some have the layout of a public dataset."""

from pathlib import Path

import numpy as np
import pytest

from learning.arrays import arrays
from learning.data.tables.reader import read_numbers, read_table
from learning.multiview import multiview

ROW_COUNT = 120
ROWS = np.arange(ROW_COUNT)
CLASS_IDS = ROWS // 60
ACTIVITIES = np.array(["sit", "walk"])[CLASS_IDS]
TIMES = [f"2026-01-01 {row // 60:02}:{row % 60:02}:00" for row in ROWS]


def make_noise(seed, row_count=ROW_COUNT):
    return np.random.default_rng(seed).normal(size=row_count).round(2)


def make_integers(seed, low, high, row_count=ROW_COUNT):
    return np.random.default_rng(seed).integers(low, high, row_count)


def write_table(columns, name="table.csv", separator=",", has_header=True, line_end="\n"):
    rows = [list(columns)] if has_header else []
    rows += zip(*columns.values(), strict=True)
    Path(name).write_text("".join(separator.join(map(str, row)) + line_end for row in rows), encoding="utf-8")
    return Path(name)


def unscale_training_values(dataset):
    return dataset.train.values * np.array(dataset.scale) + np.array(dataset.offset)


def count_samples(dataset):
    return len(dataset.train) + len(dataset.test)


@pytest.mark.parametrize(("text_name", "label_name"), [("sex", "outcome"), ("grade", "failure")])
def test_an_ambiguous_label_lists_the_candidates_and_text_becomes_one_hot(text_name, label_name):
    file = write_table({text_name: np.array(list("abc"))[ROWS % 3], "heat": make_noise(0), label_name: CLASS_IDS})
    with pytest.raises(ValueError, match=rf"could be the label: {text_name}, {label_name}\. Set data.label"):
        arrays(file)
    dataset = arrays(file, label=label_name, test=file)
    assert dataset.class_names == ["0", "1"]
    np.testing.assert_array_equal(dataset.train.values[:, :3], np.eye(3)[ROWS % 3])


def test_a_label_before_unnamed_pixels_is_not_mistaken_for_the_last_pixel():
    pixels = {index: make_integers(index, 0, 256) for index in range(15)}
    file = write_table({"label": ROWS % 10, **pixels, 15: ROWS // 30 % 2 * 255}, has_header=False)
    with pytest.raises(ValueError, match="could be the label: 0, 16"):
        arrays(file, shape=(1, 4, 4))
    file = write_table({"label": ROWS % 10, **pixels, 15: np.zeros_like(ROWS)}, has_header=False)
    assert arrays(file, shape=(1, 4, 4)).description.label_column == "0"


def test_a_wide_matrix_has_its_label_at_an_end():
    pixels = {index: np.zeros_like(ROWS) for index in range(121)}
    pixels |= {index: make_integers(index, 0, 4) for index in range(11, 110)}
    assert arrays(write_table({**pixels, "label": ROWS % 10}, has_header=False)).description.label_column == "121"


def test_the_only_categorical_feature_of_a_regression_table_is_not_the_label():
    file = write_table({"sex": ROWS % 2 + 1, "bmi": make_noise(0), "progression": make_integers(1, 25, 346)})
    with pytest.raises(ValueError, match="could be the label: sex, progression"):
        arrays(file)
    regions = np.array(["north", "south"])[ROWS % 2]
    with pytest.raises(ValueError, match="could be the label: region, charges"):
        arrays(write_table({"region": regions, "bmi": make_noise(0), "charges": make_noise(1)}))
    with pytest.raises(ValueError, match="could be the label: region, price"):
        arrays(write_table({"price": make_noise(0), "area": make_noise(1), "region": regions}))
    file = write_table({"region": regions, "ay": make_noise(0), "az": make_noise(1)})
    assert arrays(file).description.label_column == "region"


def test_one_hot_labels_are_rejected():
    one_hot = np.eye(3, dtype=int)[ROWS % 3]
    file = write_table({"heat": make_noise(0), **dict(zip("abc", one_hot.T, strict=True))})
    for label in "ac":
        with pytest.raises(ValueError, match="one-hot labels"):
            arrays(file, label=label)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("unique_id", ROWS + 1, "identifier"),
        ("sampleID", make_integers(0, 0, 10**6), "identifier"),
        ("user", ROWS // 10, "identifier"),
        ("Subject", [f"S{row // 10}" for row in ROWS], "identifier"),
        ("Product ID", [f"M{14860 + row}" for row in ROWS], "identifier"),
        ("time", TIMES, "timestamp"),
        ("when", [f"{row % 28 + 1:02}/03/2004" for row in ROWS], "timestamp"),
        ("Time", [f"{row % 24:02}.00.00" for row in ROWS], "timestamp"),
        ("time_s", ROWS % 40 / 50, "timestamp"),
        ("timestamps", ROWS * 20.5, "timestamp"),
        ("uptime", ROWS * 20, "timestamp"),
        ("loggingTime", ROWS / 50, "timestamp"),
        ("SK_ID_CURR", ROWS * 5 + 10_000, "identifier"),
        ("EmployeeNumber", ROWS * 3, "row number"),
        ("created_at", make_integers(0, 1_700_000_000, 1_800_000_000), "timestamp"),
        ("source", [f"192.168.1.{row % 15}" for row in ROWS], "identifier"),
        ("clip", [f"take{row // 20}.wav" for row in ROWS], "file name"),
        ("photo", [f"shot_{row}" for row in ROWS], "text with 120 distinct values"),
        ("position", np.random.default_rng(0).permutation(ROW_COUNT), "row number"),
        ("sample", ROWS + 1001, "row number"),
        ("notes", [""] * ROW_COUNT, "empty"),
    ],
)
def test_identifiers_are_excluded(name, values, reason):
    dataset = arrays(write_table({"ax": make_noise(0), name: values, "ay": make_noise(1), "class": ACTIVITIES}))
    assert dataset.description.excluded_columns == {name: reason}
    assert dataset.description.feature_columns == ["ax", "ay"]
    assert dataset.train.shape == (2,)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", make_noise(2)),
        ("Id [mA]", make_integers(2, -500, 500)),
        ("gear number", ROWS // 20),
        ("uv_index", make_integers(2, 0, 11)),
        ("user_acceleration_x", make_integers(2, -500, 500)),
        ("time", make_integers(2, 1, 300)),
        ("reaction_time", np.sort(make_noise(2))),
        ("T", np.sort(make_noise(2))),
        ("sample", make_integers(2, 0, 4096)),
        ("days_to_date", make_integers(2, 0, 50)),
        ("humid", make_integers(2, 20, 90)),
        ("odometer", np.cumsum(make_integers(2, 1, 50))),
    ],
)
def test_measurements_that_resemble_identifiers_are_features(name, values):
    dataset = arrays(write_table({name: values, "ax": make_noise(0), "class": ACTIVITIES}))
    assert dataset.description.feature_columns == [name, "ax"]


def test_a_column_that_may_be_a_counter_needs_drop_or_keep():
    file = write_table({"heat": ROWS + 20, "user": ROWS // 10, "ax": make_noise(0), "class": ACTIVITIES})
    with pytest.raises(ValueError, match=r"data.drop=\['heat'\].*data.keep=\['heat'\]"):
        arrays(file)
    assert arrays(file, drop=["HEAT"]).description.excluded_columns == {"heat": "data.drop", "user": "identifier"}
    assert arrays(file, keep=["heat", 1]).description.feature_columns == ["heat", "user", "ax"]
    with pytest.raises(ValueError, match=r"no column 'hat' for data\.drop.*heat, user, ax, class"):
        arrays(file, drop=["hat"])


def test_occupancy_layout_with_row_names_that_the_header_omits():
    columns = {"row": [f'"{row + 140}"' for row in ROWS], '"date"': [f'"{time}"' for time in TIMES]}
    file = write_table(columns | {"heat": make_noise(0), "light": make_noise(1), "Occupancy": CLASS_IDS})
    file.write_text(file.read_text().removeprefix("row,"))
    description = arrays(file).description
    assert (description.label_column, description.feature_columns) == ("Occupancy", ["heat", "light"])
    assert description.excluded_columns == {"Unnamed: 0": "row number", "date": "timestamp"}


def test_wisdm_layout_without_a_header_and_with_semicolon_terminators():
    columns = {"user": 33 - ROWS // 30 * 7, "activity": ACTIVITIES, "time": 49_105_962_326_000 + ROWS * 50_000_000}
    file = write_table(columns | {"x": make_noise(0), "y": make_noise(1)}, has_header=False, line_end=";\n")
    file.write_text(file.read_text().replace(";\n", ";", 1))
    dataset = arrays(file)
    assert dataset.description.excluded_columns == {"0": "identifier", "2": "timestamp"}
    assert (dataset.class_names, dataset.train.shape, count_samples(dataset)) == (["sit", "walk"], (2,), 120)


def test_har_layout_with_repeated_names_and_a_subject_beside_the_label():
    file = write_table(
        {'"energy()-1,8"': make_noise(0), "x": make_noise(1), "subject": ROWS % 9, "Activity": ACTIVITIES}
    )
    file.write_text(file.read_text().replace(",x,", ',"energy()-1,8",'))
    description = arrays(file).description
    assert (description.label_column, description.feature_columns) == ("Activity", ["energy()-1,8", "energy()-1,8.1"])


def test_air_quality_layout_with_decimal_commas_and_a_sentinel():
    gas = np.where(ROWS % 12 == 0, -200, np.abs(make_noise(0)))
    columns = {"CO": [f"{value:g}".replace(".", ",") for value in gas], "quality": CLASS_IDS + 5}
    file = write_table(columns, separator=";", line_end=";;\n")
    with pytest.raises(ValueError, match=r"column CO has -200 in 10 cells.*data.missing_markers=\[-200\]"):
        arrays(file)
    dataset = arrays(file, test=file, missing_markers=[-200], missing="drop")
    np.testing.assert_allclose(unscale_training_values(dataset)[:, 0], gas[gas >= 0], atol=1e-6)
    assert dataset.class_names == ["5", "6"]
    assert count_samples(arrays(file, missing_markers=[])) == 120


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;b\n1.234;0,5\n987;1,250\n", [[1234, 0.5], [987, 1.25]]),
        ('a,b\n"1,234",0.5\n987,1.250\n', [[1234, 0.5], [987, 1.25]]),
        ("a;b\n1.234;0.5\n987;1.250\n", [[1.234, 0.5], [987, 1.25]]),
        ("a;b\n1 234,5;1,5e3\n-2;3\n", [[1234.5, 1500], [-2, 3]]),
        ("1\n2.5\n3\n", [[1], [2.5], [3]]),
    ],
)
def test_number_formats(content, expected):
    Path("numbers.csv").write_text(content)
    assert read_numbers(Path("numbers.csv")).tolist() == expected


def test_an_ambiguous_decimal_mark_requires_the_decimal_key():
    file = write_table({"a": ['"1,234"', "5"], "b": [1, 2]})
    with pytest.raises(ValueError, match=r"line 2: '1,234' is 1234 with data\.decimal=point and 1\.234 with"):
        read_table(file)
    assert read_table(file, decimal="comma").columns[0].numbers.tolist() == [1.234, 5]


def test_numbers_with_mixed_units_are_not_excluded_as_text():
    masses = [f"{value} {'kg' if value > 0 else 'g'}" for value in make_noise(0)]
    with pytest.raises(ValueError, match=r"column mass has '.* kg', which is not a number"):
        arrays(write_table({"mass": masses, "ax": make_noise(1), "class": ACTIVITIES}))


def test_a_table_of_categories_with_plus_and_minus_as_classes():
    columns = {"doors": np.array(["2", "4", "5more"])[ROWS % 3], "safety": np.array(["low", "Low", "high"])[ROWS % 3]}
    dataset = arrays(write_table(columns | {"class": np.array(["+", "-"])[CLASS_IDS]}))
    assert [column.categories for column in dataset.encoding.table.columns] == [("2", "4", "5more"), ("high", "low")]
    assert dataset.class_names == ["+", "-"]


def test_missing_values_are_dropped_or_filled_from_the_training_rows():
    peaks = make_noise(1)
    is_missing = ROWS % 12 == 5
    file = write_table({"row": ROWS / 2, "peak": np.where(is_missing, "?", peaks), "class": ACTIVITIES})
    with pytest.raises(ValueError, match=r"line 7: column peak.*10 of 120 rows.*data.missing=drop.*110 rows.*=fill"):
        arrays(file)
    dropped = arrays(file, missing="drop")
    assert (count_samples(dropped), dropped.description.dropped_row_count) == (110, 10)
    filled = arrays(file, missing="fill", rescale=False)
    assert (count_samples(filled), filled.description.filled_value_count) == (120, 10)
    rows = (2 * filled.train.values[:, 0]).astype(int)
    expected = np.where(is_missing[rows], peaks[rows[~is_missing[rows]]].mean(), peaks[rows])
    np.testing.assert_allclose(filled.train.values[:, 1], expected, rtol=1e-6)


def test_a_test_file_takes_the_columns_and_encoding_of_the_training_file():
    sites = np.array(["01", "b", "b"])[ROWS % 3]
    train = write_table({"id": ROWS, "site": sites, "heat": ROWS % 2 * 4.0, "class": ACTIVITIES})
    test = write_table({"Class": ["walk"] * 3, "heat": [6, "", 0], "site": ["1", "", "7"]}, "test.csv")
    dataset = arrays(train, test, missing="fill")
    assert dataset.test.values.tolist() == [[1, 0, 2], [0, 1, 0], [0, 0, -1]]
    assert dataset.test.labels.tolist() == [1, 1, 1]


def make_labelled_features(targets, *, is_ordered):
    rng = np.random.default_rng(0)
    centres = targets / targets.std() if is_ordered else rng.normal(size=targets.max() + 1)[targets]
    return (centres[:, None] + rng.normal(size=(len(targets), 3))).round(3)


REGRESSION_TARGETS = {
    "sparse": make_integers(0, 25, 346, 442),
    "age": make_integers(0, 18, 90, 3000),
    "count": np.random.default_rng(0).geometric(0.03, 5000),
    "rings": np.random.default_rng(0).poisson(10, 4000) + 1,
}
CLASS_TARGETS = {
    "balanced": np.arange(2000) % 200,
    "uniform": make_integers(0, 0, 100, 2000),
    "long tail": np.repeat(np.arange(150), 300 // np.arange(1, 151)),
    "codes": np.random.default_rng(0).choice(make_integers(1, 1000, 9000, 40), 1500),
}


@pytest.mark.parametrize("targets", REGRESSION_TARGETS.values(), ids=REGRESSION_TARGETS)
def test_integer_regression_targets_are_rejected(targets):
    features = make_labelled_features(targets, is_ordered=True)
    np.savez("data.npz", x=features, y=targets)
    table = write_table(dict(zip("abc", features.T, strict=True)) | {"target": targets})
    for file in (table, Path("data.npz")):
        with pytest.raises(ValueError, match=r"looks like a regression target.*data\.max_classes"):
            arrays(file)


def test_fractional_targets_are_rejected():
    with pytest.raises(ValueError, match=r"label column b has 0\.35, so it is a regression target"):
        arrays(write_table({"a": make_noise(0), "b": make_noise(1)}))


@pytest.mark.slow
@pytest.mark.parametrize("targets", CLASS_TARGETS.values(), ids=CLASS_TARGETS)
def test_many_classes_load(targets):
    features = make_labelled_features(targets, is_ordered=False)
    dataset = arrays(write_table(dict(zip("abc", features.T, strict=True)) | {"kind": targets}))
    assert dataset.class_count == len(set(targets))


def test_max_classes_accepts_ordered_classes():
    ages = REGRESSION_TARGETS["age"]
    np.savez("data.npz", x=make_labelled_features(ages, is_ordered=True), y=ages)
    assert arrays("data.npz", max_classes=72).class_count == 72


def test_views_share_their_label_and_their_dropped_rows(tmp_path):
    shared = {"user": ROWS // 10, "kind": CLASS_IDS}
    write_table({"a": make_noise(0), "level": make_integers(0, 0, 4), **shared}, "radar.csv")
    write_table({"b": np.where(ROWS < 10, "", make_noise(1)), "c": make_noise(2), **shared}, "sonar.csv")
    dataset = multiview(tmp_path, features=2, missing="drop", drop=["c"])
    assert dataset.description.label_column == "radar/kind, sonar/kind"
    assert dataset.description.feature_columns == ["radar/a", "radar/level", "sonar/b"]
    assert (dataset.description.dropped_row_count, len(dataset.test)) == (10, 22)


@pytest.mark.parametrize(
    "first_column",
    [8.38 + ROWS / 100, ROWS * 100 // 3, make_integers(0, 8_000, 9_000_000)],
    ids=["seconds", "milliseconds", "patient ids"],
)
def test_an_unnamed_first_column_that_may_be_a_key_needs_drop_or_keep(first_column):
    file = write_table({0: first_column, 1: make_noise(0), 2: ACTIVITIES}, has_header=False)
    with pytest.raises(ValueError, match=r"column 0 .* like a timestamp or an id.*data.drop=\[0\]"):
        arrays(file)
    assert arrays(file, drop=[0]).description.feature_columns == ["1"]
    assert arrays(file, keep=[0]).description.feature_columns == ["0", "1"]


def test_unnamed_raw_counts_are_features():
    counts = {index: make_integers(index, 0, 2**24) for index in range(3)}
    file = write_table(counts | {"label": ACTIVITIES}, has_header=False)
    assert arrays(file).description.feature_columns == ["0", "1", "2"]


@pytest.mark.parametrize("template", ["tensor({})", "12:{}", '"[{}, 0.5]"', "{}D+02"])
def test_numbers_inside_text_are_not_excluded_as_text(template):
    cells = [template.format(1000 + value) for value in make_noise(1)]
    with pytest.raises(ValueError, match=r"line 2: column loss has .* which is not a number"):
        arrays(write_table({"ax": make_noise(0), "loss": cells, "class": ACTIVITIES}))


@pytest.mark.parametrize("sentinel", [-999.9, 9999, 65535])
def test_sentinels_of_either_sign_are_rejected(sentinel):
    file = write_table({"heat": np.where(ROWS < 10, sentinel, make_noise(0)), "class": ACTIVITIES})
    with pytest.raises(ValueError, match=f"column heat has {sentinel} in 10 cells"):
        arrays(file)
    assert count_samples(arrays(file, missing_markers=[sentinel], missing="drop")) == 110


def test_a_discrete_setting_of_a_regression_table_is_not_the_label():
    file = write_table({"X1": make_noise(0), "X2": ROWS % 4, "Y1": make_noise(1), "Y2": make_noise(2)})
    with pytest.raises(ValueError, match="could be the label: X2, Y2"):
        arrays(file)
    file = write_table(
        {"frequency": 800 + ROWS % 5 * 200, "angle": make_noise(0), "level": make_noise(1)}, has_header=False
    )
    with pytest.raises(ValueError, match="could be the label: 0, 2"):
        arrays(file)
