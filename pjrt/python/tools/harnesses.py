"""Runs the primitive harnesses in JAX's wheel through the installed plugin, and compares them with JAX's CPU back end.

It prints a line for each harness that does not agree, and then the counts.
"""

import argparse
import collections
import random
import re
import warnings
from typing import Any

import jax
import numpy as np
from jax._src.internal_test_util import test_harnesses

# The error that is allowed, in units of the type's epsilon, relative to the element plus the largest finite element.
EPSILONS = {1: 1, 2: 4, 4: 64, 8: 1024}


def difference(found: np.ndarray, expected: np.ndarray) -> str | None:
    """How two arrays differ by more than rounding, if they do. Integers must be equal."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{found.shape} is not {expected.dtype}{expected.shape}"
    if jax.dtypes.issubdtype(found.dtype, np.inexact):
        info = jax.dtypes.finfo(found.dtype)
        tolerance = EPSILONS[info.dtype.itemsize] * float(info.eps)
        found, expected = found.astype(complex), expected.astype(complex)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        wrong = ~np.isclose(found, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
    else:
        wrong = found != expected
    return f"{wrong.sum()} of {wrong.size}: {found[wrong][0]} is not {expected[wrong][0]}" if wrong.any() else None


def unique_parts(group: str, results: list[np.ndarray]) -> list[np.ndarray]:
    """Eigenvectors and singular vectors have any sign or phase, so their products stand in for them."""

    def adjoint(x: np.ndarray) -> np.ndarray:
        return x.conj().swapaxes(-1, -2)

    if group == "eigh":
        vectors, values = results
        return [values, vectors * values[..., None, :] @ adjoint(vectors), adjoint(vectors) @ vectors]
    if group == "svd" and len(results) == 3:
        values, left, right = results
        count = values.shape[-1]
        product = left[..., :count] * values[..., None, :] @ right[..., :count, :]
        return [values, product, adjoint(left) @ left, right @ adjoint(right)]
    return results


def run(harness: Any, platform: str) -> list[np.ndarray]:
    with jax.default_device(jax.devices("cpu")[0]):
        arguments = harness.dyn_args_maker(np.random.RandomState(0))
    device = jax.devices(platform)[0]
    with jax.default_device(device):
        results = jax.tree.leaves(jax.jit(harness.dyn_fun)(*jax.device_put(arguments, device)))
    is_key = (jax.dtypes.issubdtype(result.dtype, jax.dtypes.prng_key) for result in results)
    arrays = [np.asarray(jax.random.key_data(x) if key else x) for x, key in zip(results, is_key, strict=True)]
    return unique_parts(harness.group_name, arrays)


def judge(harness: Any) -> tuple[str, str]:
    """The outcome, and its details."""
    try:
        expected = run(harness, "cpu")
    except Exception:
        return "not on the CPU", ""
    try:
        found = run(harness, "vulkan")
    except Exception as error:
        return "refused", str(error).partition("\n")[0]
    differences = [text for pair in zip(found, expected, strict=True) if (text := difference(*pair))]
    return ("differs", differences[0]) if differences else ("agrees", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="run only this many, drawn at random")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the draw")
    parser.add_argument("--match", default="", help="run only those whose names have this regular expression")
    options = parser.parse_args()

    print("On", jax.devices("vulkan")[0].device_kind)
    warnings.simplefilter("ignore")
    harnesses = sorted(test_harnesses.all_harnesses, key=lambda harness: harness.fullname)
    random.Random(options.seed).shuffle(harnesses)
    chosen = [harness for harness in harnesses if re.search(options.match, harness.fullname)][: options.sample]
    counts = collections.Counter[str]()
    for harness in chosen:
        outcome, details = judge(harness)
        counts[outcome] += 1
        if details:
            print(f"{outcome}: {harness.fullname}: {details}", flush=True)
        jax.clear_caches()
    print(f"{len(chosen)} of {len(harnesses)} harnesses:", dict(counts))
    raise SystemExit(counts["differs"] + counts["refused"] > 0)


if __name__ == "__main__":
    main()
