import numpy as np
import pytest

from learning.partitions import Dirichlet, Iid, Shards

LABELS = np.repeat(np.arange(10), 400)


def count_classes_by_device(partition, device_count=10):
    indices_by_device = partition.assign_samples(LABELS, device_count, np.random.default_rng(0))
    return np.array([np.bincount(LABELS[indices], minlength=10) for indices in indices_by_device])


@pytest.mark.parametrize("device_count", [1, 7, 1000, 2000])
@pytest.mark.parametrize(
    "partition", [Iid(), Dirichlet(concentration=0.3), Dirichlet(concentration=1e-4), Shards(shards_per_device=2)]
)
def test_every_sample_is_assigned_once_and_no_device_is_empty(partition, device_count):
    indices_by_device = partition.assign_samples(LABELS, device_count, np.random.default_rng(0))
    assert len(indices_by_device) == device_count
    assert min(map(len, indices_by_device)) >= 1
    assert np.array_equal(np.sort(np.concatenate(indices_by_device)), np.arange(len(LABELS)))


def test_iid_subsets_have_equal_size_and_all_classes():
    counts = count_classes_by_device(Iid())
    assert counts.sum(1).tolist() == [400] * 10
    assert counts.min() > 20


@pytest.mark.parametrize("concentration", [0.3, 3])
def test_dirichlet_proportions_have_the_distributions_variance(concentration):
    proportions = count_classes_by_device(Dirichlet(concentration=concentration), 20) / 400
    assert proportions.var() == pytest.approx(0.05 * 0.95 * (1 / (20 * concentration + 1) + 1 / 400), rel=0.3)


def test_two_shards_contain_at_most_two_classes():
    assert (count_classes_by_device(Shards(shards_per_device=2)) > 0).sum(1).max() == 2


def test_samples_of_a_device_are_shuffled():
    (indices,) = Dirichlet(concentration=1).assign_samples(LABELS, 1, np.random.default_rng(0))
    assert len(set(LABELS[indices[:50]])) > 5
