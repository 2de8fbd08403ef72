"""Directions that are found from curvature, in blocks too large for draws to show them."""

import numpy as np

import ppl
from ppl.backend.ridges import ridges
from tests.backend.checks import assert_moments


def test_a_ridge_is_the_regression_on_its_value():
    rng = np.random.default_rng(0)
    loadings, scale = rng.normal(size=(200, 2)), rng.uniform(0.5, 2, 200)
    loadings[:2] = 5 * np.eye(2)
    covariance = np.eye(200) + loadings @ loadings.T / 20
    precision = np.linalg.inv(covariance * np.outer(scale, scale))
    rows = ridges(lambda x: -x @ precision, rng.normal(size=(3, 200)), scale, np.array([0, 1]))
    np.testing.assert_allclose(rows, [*np.eye(200)[:2], *covariance[:2]], atol=0.1)


def test_a_value_that_many_follow_mixes_as_well_as_they_do():
    m = ppl.Model()
    shared = m.prior("shared", ppl.Normal(0, 1))
    m.prior("many", ppl.Normal(shared, 1), shape=1500)
    fit = m.fit(400, seed=1, method="nuts", check=False)
    assert_moments(fit["shared"], 0, 1)
