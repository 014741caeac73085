from pathlib import PurePath

import numpy as np
import pytest

from learning.detection.sites import BySite

IMAGE_COUNTS = {"a": 5, "b": 3, "c": 2, "d": 1}  # by site
IMAGE_NAMES = [f"/set/{site}/{site}_{index}.jpg" for site, count in IMAGE_COUNTS.items() for index in range(count)]


def get_site(image_name):
    return PurePath(image_name).parent.name


@pytest.mark.parametrize(
    "options",
    [{}, {"pattern": r"^(.)_\d"}, {"table": "sites.csv", "column": "flight"}],
    ids=["directory", "pattern", "table"],
)
def test_each_site_is_assigned_to_one_uav(tmp_path, options):
    rows = "".join(f"{get_site(name)}\\{PurePath(name).name}, {get_site(name)}\r\n" for name in IMAGE_NAMES)
    (tmp_path / "sites.csv").write_text(f"\ufeffImage,Flight\r\n\r\n{rows}", encoding="utf-8")
    indices_by_uav = BySite(**options).assign_samples(IMAGE_NAMES, 2, np.random.default_rng(0))
    sites_by_uav = ["".join(sorted(get_site(IMAGE_NAMES[index]) for index in indices)) for indices in indices_by_uav]
    assert sorted(sites_by_uav) == ["aaaaad", "bbbcc"]


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"pattern": "jpg"}, "need as many sites"),
        ({"pattern": "a"}, "not in the name of /set/b"),
        ({"table": "sites.csv"}, "no site for /set/a/a_1"),
    ],
)
def test_rejects_too_few_sites_and_images_without_a_site(tmp_path, options, expected_error):
    (tmp_path / "sites.csv").write_text("image,site\na_0.jpg,north\n")
    with pytest.raises(ValueError, match=expected_error):
        BySite(**options).assign_samples(IMAGE_NAMES, 2, np.random.default_rng(0))
