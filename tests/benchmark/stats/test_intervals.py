import math
import runpy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from benchmark.stats.intervals import _degrees_of_freedom, interval, seed_margin, seed_margin_between

simulation = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "tools" / "simulate_coverage.py")))


def test_few_equal_documents_give_students_interval():
    losses = np.array([3.0, 4.5, 5.0, 6.0, 9.0])
    expected = stats.ttest_1samp(losses, 0).confidence_interval()
    assert interval(7 * losses, [7] * 5) == pytest.approx(tuple(expected))


def test_seed_margins_are_students_and_welchs():
    a, b = [4.60, 4.64, 4.56], [4.50, 4.51, 4.53]
    low, high = stats.ttest_1samp(a, 0).confidence_interval()
    assert seed_margin(a) == pytest.approx((high - low) / 2)
    low, high = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert seed_margin_between(a, b) == pytest.approx((high - low) / 2)


def test_degrees_of_freedom_agree_with_the_matrix_form():
    shares = np.random.default_rng(0).dirichlet(np.ones(12))
    residual = np.eye(12) - shares
    form = residual.T @ np.diag(shares**2 / (1 - shares)) @ residual
    assert _degrees_of_freedom(shares) == pytest.approx(np.trace(form) ** 2 / np.trace(form @ form))


def test_one_document_gives_no_interval_and_equal_ones_a_point():
    assert interval([5.0], [2]) is None
    assert interval([5.0, 0.0], [2, 0]) is None
    assert interval([6.0] * 20, [2] * 20) == (3.0, 3.0)


def test_one_odd_document_among_equals_gives_a_sane_interval():
    low, high = interval([0.0] * 29 + [30.0], [10] * 30)
    assert math.isfinite(high)
    assert -1 < low < 0 < 0.1 < high < 1


@pytest.mark.parametrize("documents", [5, 30, 1000])
def test_intervals_cover_on_skewed_documents_of_unequal_length(documents):
    assert 0.93 <= simulation.rate(partial(simulation.row_covers, documents=documents, harsh=True), 600) <= 0.985


@pytest.mark.parametrize("quirk", [0.0, 0.05])
def test_equally_good_models_tie_about_95_times_in_100(quirk):
    trial = partial(simulation.equals_tie, seeds=(3, 3), quirk=quirk, seed_sds=(0.02, 0.02))
    assert 0.94 <= simulation.rate(trial, 500) <= 0.99


@pytest.mark.parametrize("seeds", [(1, 1), (1, 0), (1, 2), (2, 2)])
def test_equal_models_with_few_seeds_tie_too(seeds):
    assert simulation.rate(partial(simulation.equals_tie, seeds=seeds, quirk=0.0), 200) >= 0.94


def test_a_real_gain_is_found():
    assert simulation.rate(partial(simulation.gain_is_found, seeds=3, gain=0.1), 200) > 0.9
