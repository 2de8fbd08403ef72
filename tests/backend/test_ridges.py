"""Directions that are found from curvature, in blocks too large for draws to show them."""

import numpy as np
import pytest

import ppl
from ppl.backend.ridges import curvature, ridges, stretches
from tests.backend.checks import assert_moments


def test_a_ridge_is_the_regression_on_its_value():
    rng = np.random.default_rng(0)
    loadings, scale = rng.normal(size=(200, 2)), rng.uniform(0.5, 2, 200)
    loadings[:2] = 5 * np.eye(2)
    covariance = np.eye(200) + loadings @ loadings.T / 20
    precision = np.linalg.inv(covariance * np.outer(scale, scale))
    rows = ridges(curvature(lambda x: -x @ precision, rng.normal(size=(3, 200)), scale), 200, np.array([0, 1]))
    np.testing.assert_allclose(rows, [*np.eye(200)[:2], *covariance[:2]], atol=0.1)


def test_the_widths_within_a_span_are_those_of_the_covariance():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(50, 2)))[0].T
    precision = np.linalg.inv(np.eye(50) + axes.T * [0.1**2 - 1, 7**2 - 1] @ axes)
    curved = curvature(lambda x: -x @ precision, rng.normal(size=(2, 50)), np.ones(50))
    directions, widths = stretches(curved, rng.normal(size=(2, 2)) @ axes)
    np.testing.assert_allclose(widths, [7, 0.1], rtol=1e-5)
    np.testing.assert_allclose(np.abs(directions @ axes[::-1].T), np.eye(2), atol=1e-5)


@pytest.mark.parametrize("many", [1500, 21_000])
def test_a_value_that_many_follow_mixes_as_well_as_they_do(many):
    m = ppl.Model()
    shared = m.prior("shared", ppl.Normal(0, 1))
    m.prior("many", ppl.Normal(shared, 1), shape=many)
    fit = m.fit(400, seed=1, method="nuts", keep="shared", check=False)
    assert_moments(fit["shared"], 0, 1)
