import numpy as np
import pytest
from reference_cases import assert_matches, cases, formula, rows

import fullcount as fc
from fullcount.models.design import Design
from fullcount.models.frames import code_frame
from fullcount.models.loss import marginal_loss
from fullcount.models.terms import parse_formula


@cases("logistic_fit")
def test_logistic_fit(case):
    frame = rows(case)
    model = fc.fit(frame, formula(case), weights=case["model"]["weights"])
    got = {
        "minus2loglik": -2 * model.log_likelihood,
        "rank": model.rank,
        "first10": {"probability": model.predict(frame.head(10))},
    }
    assert_matches(case, got)
    assert len(model.coefficients) == case["checks"]["columns_before_aliasing"]


@cases("term_tests")
def test_term_tests(case):
    tests = fc.term_tests(rows(case), formula(case), **case["settings"])
    assert_matches(case, {"tests": tests.to_dict("records")})


@cases("stepwise")
def test_stepwise(case):
    settings = case["settings"]
    chosen = fc.stepwise(
        rows(case),
        formula(case, settings["forced"]),
        settings["candidates"],
        enter=settings["entry"],
        stay=settings["stay"],
    )
    steps, terms = chosen.path.to_dict("records"), chosen.terms
    if case["checks"]["stopped"] == "model_repeats":
        # R stops at the repeated model. This search bans the cycling term and goes on.
        stop = len(case["expected"]["path"])
        assert (steps[stop]["action"], steps[stop]["term"]) == ("ban", steps[stop - 1]["term"])
        assert steps[stop]["term"] not in terms
        steps, terms = steps[:stop], terms[: len(case["expected"]["terms"])]
    assert_matches(case, {"path": steps, "terms": terms})


@cases("separation")
def test_separation(case):
    if case["expected"]["separated"]:
        with pytest.raises(fc.SeparationError) as raised:
            fc.fit(rows(case), formula(case))
        assert_matches(case, {"separated": True, "type": raised.value.kind})
        assert len(raised.value.cells) == case["checks"]["pure_cells"]
        assert set(raised.value.terms) <= set(case["model"]["terms"]) and raised.value.terms
    else:
        slopes = fc.fit(rows(case), formula(case)).coefficients["estimate"].iloc[1:]
        assert np.abs(slopes).max() == pytest.approx(case["checks"]["glm_largest_slope"], abs=0.05)


@cases("random_intercept")
def test_random_intercept(case):
    frame, group = rows(case), case["model"]["group"]
    model = fc.fit(frame, formula(case), random_intercept=group)
    coded = code_frame(frame, parse_formula(formula(case)), area=group)
    eta = Design(coded, model.layout).predictor(model.beta)
    got = {
        "laplace_loglik": model.log_likelihood,
        "sigma": model.sigma,
        "first10": {"conditional_probability": model.predict(frame.head(10))},
        "quadrature_loglik": -marginal_loss(coded, eta, model.sigma) / 2,
    }
    assert_matches(case, got)
