"""EM and PX-EM against direct integration and the Laplace fit."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, stats
from scipy.special import expit

import fullcount as fc

SUCCESSES = np.array([44, 47, 41, 48, 45, 39, 46, 43])
AREAS = pd.DataFrame(
    {"area": np.tile(range(8), 2), "y": np.repeat([1, 0], 8), "n": [*SUCCESSES, *(50 - SUCCESSES)]}
)


@pytest.mark.parametrize(("expand", "steps"), [(False, 122), (True, 23)])
def test_eight_areas(expand, steps):
    found = fc.proxy.px_em(AREAS, "y ~ 1", "n", "area", expand=expand)
    beta = found.coefficients.iloc[0]
    assert (beta, found.sigma) == approx((2.058975, 0.336043), abs=5e-7)
    assert -2 * found.log_likelihood == approx(288.5812, abs=5e-5)
    assert (found.steps, found.converged) == (steps, True)
    assert np.diff(found.path).min() > -1e-10
    u = np.linspace(-3, 3, 2001)[:, None]
    density = stats.norm.pdf(u, 0, found.sigma) * expit(beta + u) ** SUCCESSES
    density *= expit(-beta - u) ** (50 - SUCCESSES)
    assert found.log_likelihood == approx(
        np.log(integrate.simpson(density, dx=0.003, axis=0)).sum()
    )


def test_both_confirm_the_laplace_fit():
    random = np.random.default_rng(1)
    area, tenure = random.integers(30, size=1500), random.choice(["own", "rent", "boat"], 1500)
    year = random.uniform(1940, 2000, 1500)
    eta = 1 + 0.02 * (year - 1970) - 0.8 * (tenure == "rent") + random.normal(0, 0.6, 30)[area]
    frame = pd.DataFrame({"area": area, "tenure": tenure, "copy": tenure, "year": year})
    frame["y"] = random.random(1500) < expit(eta)
    fits = fc.proxy.compare_fits(frame, "y ~ tenure + copy + year", random_intercept="area")
    laplace, em, px = (row for _, row in fits.iterrows())
    assert fits.converged.all()
    assert (em.sigma, em.log_likelihood) == approx((px.sigma, px.log_likelihood), abs=1e-6)
    assert px.steps < em.steps
    assert px.sigma == approx(laplace.sigma, rel=0.02)
    assert px.log_likelihood == approx(laplace.log_likelihood, abs=0.2)
    assert px.gap < 0.02


def test_px_em_reaches_a_sigma_of_zero_where_em_crawls():
    alike = AREAS.assign(n=np.repeat([44, 6], 8))
    fits = fc.proxy.compare_fits(alike, "y ~ 1", "n", "area", max_steps=100)
    assert fits.converged.tolist() == [True, False, True]
    assert fits.sigma[2] == approx(0, abs=1e-6)
    with pytest.raises(fc.ParameterError, match="random_intercept"):
        fc.proxy.px_em(AREAS, "y ~ 1")
