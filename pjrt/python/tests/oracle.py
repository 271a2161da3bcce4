"""Runs a function on both back ends."""

import jax
import numpy as np


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_close(found, expected, tolerance=1e-5):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert {device.platform for device in ours.devices()} == {"vulkan"}
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=tolerance, atol=tolerance, strict=True)


def agrees(function, *arguments, tolerance=1e-5):
    with jax.default_device(jax.devices("cpu")[0]):
        expected = function(*arguments)
    assert_close(function(*arguments), expected, tolerance)
