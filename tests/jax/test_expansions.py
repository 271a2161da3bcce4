"""What the readers and passes write out as other ops agrees with XLA."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax
from support import DEVICES, assert_close, lower, normal, run

pytestmark = pytest.mark.parametrize("device", DEVICES)


def larger_pair(a, b):
    return jnp.where(a[0] >= b[0], jnp.stack(a), jnp.stack(b))


def best_two(a, b):
    return jnp.sort(jnp.stack([*a, *b]))[:1:-1]


def best_by_index(a, b):
    return jnp.array([a, b])[jnp.argmax(jnp.stack([a[0], b[0]]))]


def gathered(a, b):
    both = jnp.array([a, b])
    return both[jnp.argsort(both[:, 0])][-1].at[0].max(a[0])


def summed_by_a_product(a, b):
    return jnp.ones(2) @ jnp.array([a, b])


def summed_in_a_loop(a, b):
    both = jnp.stack([*a, *b])
    return lax.fori_loop(0, 4, lambda i, sums: sums.at[i % 2].set(sums[i % 2] + both[i]), jnp.zeros(2))


@pytest.mark.parametrize(
    ("reducer", "first"),
    [(it, -np.inf) for it in (larger_pair, best_two, best_by_index, gathered)]
    + [(it, 0.0) for it in (summed_by_a_product, summed_in_a_loop)],
)
def test_reducers_that_build_arrays(reducer, first, device):
    def reduce(x, y):
        return lax.reduce((x, y), (first, first), lambda a, b: tuple(reducer(a, b)), (1,))

    # XLA's CPU back end aborts on some of these, so it folds them in a loop.
    def fold(x, y):
        return lax.scan(lambda a, b: (tuple(reducer(a, b)), None), (jnp.float32(first),) * 2, (x, y))[0]

    inputs = [normal(3, 700), normal(3, 700, seed=1)]
    assert_close(run(lower(reduce, inputs).as_text().encode(), inputs, device), jax.vmap(fold)(*inputs))


@pytest.mark.parametrize(
    ("lhs", "rhs", "sizes", "dot", "ragged", "group"),
    [
        ((9, 4), (3, 4, 5), [2, 0, 6], (((1,), (1,)), ((), ())), 0, [0]),
        ((300, 20), (5, 20, 17), [70, 0, 1, 129, 100], (((1,), (1,)), ((), ())), 0, [0]),
        ((20, 90), (17, 20, 4), [0, 33, 16, 2], (((0,), (1,)), ((), ())), 1, [2]),
        ((3, 16), (40, 16, 16), [0] * 20 + [1, 0, 2] + [0] * 17, (((1,), (1,)), ((), ())), 0, [0]),
        ((9, 4), (3, 4, 5), [0, 0, 0], (((1,), (1,)), ((), ())), 0, [0]),
        ((2, 4, 9), (5, 2, 4, 2), [[4, 5], [9, 0]], (((1,), (2,)), ((0,), (1,))), 2, [3]),
        ((9, 4), (5, 9), [2, 3, 4], (((0,), (1,)), ((), ())), 0, []),
        ((2, 3, 9), (2, 9, 5), [[4, 5], [1, 7]], (((2,), (1,)), ((0,), (0,))), 2, []),
        ((4, 3, 2), (4, 2, 5), [1, 3], (((2,), (1,)), ((0,), (0,))), 0, []),
    ],
)
def test_ragged_dot(lhs, rhs, sizes, dot, ragged, group, device):
    def product(*operands):
        return lax.ragged_dot_general(*operands, lax.RaggedDotDimensionNumbers(dot, [ragged], group))

    inputs = [normal(*lhs), normal(*rhs), np.array(sizes, np.int32)]
    lowered = lower(product, inputs, "tpu")
    for module in [lowered.as_text(), lowered.as_text("hlo")]:
        assert "ragged_dot" in module or "ragged-dot" in module
        assert_close(run(module.encode(), inputs, device), [jax.jit(product)(*inputs)])


def test_cumulative_sum_as_a_scan(device):
    x = normal(3, 500)
    lowered = lower(lambda x: lax.cumsum(x, 1), [x], "cuda")
    assert "chlo.scan" in lowered.as_text()
    for module in [lowered.as_text(), lowered.as_text("hlo")]:
        assert_close(run(module.encode(), [x], device), [x.cumsum(1)])


def unary(op, x, attributes=""):
    ty = f"tensor<{len(x)}xf{8 * x.itemsize}>"
    return f'func.func @main(%x: {ty}) {{ %y = "{op}"(%x) {attributes} : ({ty}) -> {ty} return %y : {ty} }}'.encode()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bessel(dtype, device):
    x = np.concatenate([np.linspace(-20, 20, 81), [1e-20, 8.001, 1e4, -1e30]]).astype(dtype)
    expected = [float(mpmath.besseli(1, float(it)) * mpmath.exp(-abs(float(it)))) for it in x]
    np.testing.assert_allclose(run(unary("chlo.bessel_i1e", x), [x], device)[0], expected, 16 * np.finfo(dtype).eps)


def test_a_tight_tolerance_is_met(device):
    x = normal(5000)
    exported = jax.export.export(jax.jit(lambda x: lax.tan(x, accuracy=lax.Tolerance(ulps=1))), platforms=["vulkan"])(x)
    for module in [exported.mlir_module().encode(), exported.mlir_module_serialized]:
        np.testing.assert_array_equal(run(module, [x], device)[0], np.tan(x.astype(np.float64)).astype(np.float32))
