import numpy as np
import pytest
import scipy.stats
from scipy import stats

from resflax.analysis.intervals import wilson_interval
from resflax.analysis.results import edges
from resflax.analysis.statistics import paired_by_image, paired_difference


def test_the_interval_is_that_of_scipys_paired_test_and_pairs_by_seed():
    found = paired_difference({2: 0.93, 0: 0.91, 1: 0.96, 7: 0.1}, {0: 0.90, 1: 0.93, 2: 0.92, 8: 0.2})
    expected = stats.ttest_rel([0.91, 0.96, 0.93], [0.90, 0.93, 0.92]).confidence_interval()
    assert (found["pairs"], found["interval"]) == (3, pytest.approx(list(expected)))


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_the_interval_covers_the_true_difference_95_times_in_100(seeds):
    """Accuracies on 10,000 images, with luck that a seed's two runs share and luck that they do not."""
    random, trials, truth = np.random.default_rng(seeds), 1500, 0.004
    skill = 0.9 + random.normal(0, 0.01, (trials, 1, seeds)) + random.normal(0, 0.003, (trials, 2, seeds))
    scores = random.binomial(10_000, skill + np.array([truth, 0])[:, None]) / 10_000
    intervals = [paired_difference(dict(enumerate(a)), dict(enumerate(b)))["interval"] for a, b in scores]
    assert np.mean([low <= truth <= high for low, high in filter(None, intervals)]) == pytest.approx(0.95, abs=0.017)


@pytest.mark.parametrize(
    ("differences", "verdict"),
    [
        ([0.02, 0.021, 0.019], "better"),
        ([-0.02, -0.021, -0.019], "worse"),
        ([0.02, 0.001, 0.03], "cannot be told from noise"),
        ([0, 0, 0], "cannot be told from noise"),
        ([0.001, 0.001], "too few seeds to tell"),
        ([0.5], "too few seeds to tell"),
        ([], "too few seeds to tell"),
    ],
)
def test_verdicts(differences, verdict):
    assert paired_difference(dict(enumerate(differences)), dict.fromkeys(range(3), 0))["verdict"] == verdict


def test_only_a_number_with_room_beyond_it_is_an_edge():
    points = {
        f"{rate} {decay}": {"rate": rate, "decay": decay, "flip": rate > 0.5, "depth": 20}
        for rate in (0.1, 1, 0.3)
        for decay in (0, 0.1)
    }
    assert edges(points, "0.3 0") == {}
    assert edges(points, "1 0.1") == {"rate": "highest", "decay": "highest"}
    assert edges(points, "0.1 0") == {"rate": "lowest"}


@pytest.mark.parametrize(("right", "examples"), [(31, 33), (33, 33), (0, 5), (500, 999)])
def test_wilsons_interval_is_scipys(right, examples):
    expected = scipy.stats.binomtest(right, examples).proportion_ci(method="wilson")
    assert wilson_interval(right / examples, examples) == pytest.approx([*expected], abs=1e-6)


@pytest.mark.parametrize(("gained", "lost"), [(0, 1), (7, 7), (3, 12), (260, 215)])
def test_the_paired_test_on_images_is_the_exact_binomial_one(gained, lost):
    right = np.arange(gained + lost) < gained
    assert paired_by_image(right, ~right)["p_value"] == pytest.approx(stats.binomtest(gained, gained + lost).pvalue)
