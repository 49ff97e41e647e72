"""Compute multipliers, on curves whose true answer is known."""

import math

import numpy as np
import pytest

from benchmark.board import ladder as view
from benchmark.stats.intervals import SEED_SPREAD
from benchmark.stats.ladder import gather_ladders

FLOPS = 1e12 * 3.0 ** np.arange(4)


def law(flops, exponent=0.25):
    return 3.8 + 1.2 * (flops / 1e12) ** -exponent


@pytest.fixture
def ladders(make):
    def build(mine, theirs, **fields):
        fields = {"settings": {"lr": 0.01}, "tuning": {"converged": True}} | fields
        records = [
            make(model, math.exp(loss), rung=rung, train_flops=round(flops), **fields)
            for model, losses in (("Mine", mine), ("transformer", theirs))
            for rung, (flops, loss) in enumerate(zip(FLOPS, losses, strict=False), start=1)
        ]
        return gather_ladders(records)[0]

    return build


def test_a_model_that_is_a_shifted_curve_gets_that_multiplier(ladders):
    found = ladders(law(1.4 * FLOPS), law(FLOPS))
    [multiplier] = view.to_json(found)["multipliers"]
    assert multiplier["multiplier"] == pytest.approx(1.4, rel=0.01) and 1 < multiplier["low"] < 1.4 < multiplier["high"]
    assert view.sentence(found.multipliers[0]).startswith("transformer needs 1.40 times [1.")
    assert abs(found.ladders[0].prediction_error) < 0.002


def test_the_interval_covers_the_truth_under_seed_noise(ladders):
    random, covered = np.random.default_rng(0), 0
    for _ in range(40):
        noisy = [losses * (1 + SEED_SPREAD * random.normal(size=4)) for losses in (law(1.3 * FLOPS), law(FLOPS))]
        top = ladders(*noisy).multipliers[0].top
        covered += top.low < 1.3 < top.high
    assert covered >= 36


@pytest.mark.parametrize(("shift", "leader"), [(2, "Mine"), (1, "neither"), (0.5, "transformer")])
def test_the_answer_names_the_model_that_is_ahead(ladders, shift, leader):
    assert f"{leader} is clearly ahead" in view.sentence(ladders(law(shift * FLOPS), law(FLOPS)).multipliers[0])


def test_curves_that_cross_say_where(ladders):
    [found] = ladders(law(FLOPS / 5, 0.4) - 1.2 + law(5e12) - 3.8, law(FLOPS)).multipliers
    assert found.crossing_flops == pytest.approx(5e12, rel=0.25)
    assert "The curves cross near" in view.sentence(found) and "past that, Mine is ahead" in view.sentence(found)


def test_nothing_is_extrapolated(ladders):
    found = ladders(law(FLOPS) - 2, law(FLOPS))
    [multiplier] = view.to_json(found)["multipliers"]
    assert (multiplier["multiplier"], multiplier["low"], multiplier["high"]) == (None, 27, None)
    assert "transformer needs more than 27 times" in view.sentence(found.multipliers[0])


@pytest.mark.parametrize(
    ("mine", "cause"), [(law(FLOPS)[::-1], "does not get better"), (law(FLOPS)[:2], "fewer than 3")]
)
def test_without_a_falling_curve_there_is_no_multiplier(ladders, mine, cause):
    assert cause in view.sentence(ladders(mine, law(FLOPS)).multipliers[0])


def test_a_largest_size_that_breaks_the_trend_shows_as_an_error(ladders):
    found = ladders(law(FLOPS) + np.array([0, 0, 0, 0.05]), law(FLOPS))
    assert view.to_json(found)["fits"][0]["prediction_error_percent"] == pytest.approx(-4.9, abs=0.2)
    assert "perplexity is off by -4." in view.answer(found)


def test_a_size_that_overfits_is_left_out_of_the_multiplier_and_pointed_out(ladders):
    found = ladders(law(1.4 * FLOPS) + np.array([0, 0, 0, 0.3]), law(FLOPS))
    assert found.multipliers[0].top.value == pytest.approx(1.4, rel=0.01)
    assert "Mine gets worse at its largest size" in view.answer(found)


def test_repeated_text_is_pointed_out(ladders):
    remarks = [view.to_json(ladders(law(FLOPS), law(FLOPS), tokens_trained=n))["remarks"] for n in (1e6, 3.6e6)]
    assert ["repeat their text" in " ".join(each) for each in remarks] == [False, True]
