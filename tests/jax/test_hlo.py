"""Modules that XLA wrote run here, and modules written here run in XLA."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import DEVICES, assert_close, convert, lower, normal, proto_of, run, text_of, xla_optimize, xla_run


def attention(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k)
    masked = jnp.where(jnp.tri(q.shape[1], dtype=bool), scores, -1e9)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(masked), v)


def convolution_step(images, kernel):
    def loss(kernel):
        features = jnp.tanh(lax.conv(images, kernel, (1, 1), "SAME"))
        return lax.reduce_window(features, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID").sum()

    return jax.value_and_grad(loss)(kernel)


def recurrence(weights, steps):
    def step(state, x):
        state = lax.cond(x[0] > 0, jnp.tanh, jnp.sin, weights.T @ state + x)
        return state, state.reshape(2, 4).T

    return lax.scan(step, jnp.zeros(8), steps)


def ranking(scores):
    values, indices = lax.top_k(scores, 3)
    counts = jnp.zeros(scores.shape[1], jnp.int32).at[indices.ravel()].add(1)
    return values, counts, jnp.argsort(scores, axis=0), jnp.cumsum(scores, axis=1), scores[:, indices[0]]


def tables(x):
    table = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    return jnp.transpose(x * table, (2, 0, 1)).reshape(12, 10).T, jnp.abs(jnp.fft.rfft(x + table.T.reshape(4, 5, 6)))


def hashing(words):
    key = jax.random.wrap_key_data(words[:2])
    return lax.mulhi(words, words[::-1]), jax.random.bits(key, (5, 3)), lax.bitcast_convert_type(words, jnp.uint8)


PROGRAMS = {
    attention: [normal(2, 6, 3, 4, seed=seed) for seed in range(3)],
    convolution_step: [normal(2, 3, 8, 6), normal(4, 3, 3, 3) / 4],
    recurrence: [normal(8, 8) / 3, normal(5, 8)],
    ranking: [normal(7, 40)],
    tables: [normal(4, 5, 6)],
    hashing: [normal(9).view(np.uint32)],
}
each_program = pytest.mark.parametrize("program", PROGRAMS)
each_device = pytest.mark.parametrize("device", DEVICES)


@functools.cache
def traced(program):
    """The program's proto, and XLA's results."""
    proto = lower(program, PROGRAMS[program]).compiler_ir("hlo").as_serialized_hlo_module_proto()
    return proto, xla_run(proto, PROGRAMS[program])


@each_device
@each_program
def test_what_xla_optimized_still_runs_right(program, device):
    proto, expected = traced(program)
    optimized = xla_optimize(proto)
    assert b" fusion(" in text_of(optimized)
    for module in [optimized, text_of(optimized)]:
        assert_close(run(module, PROGRAMS[program], device), expected)


@each_program
def test_xla_runs_what_we_write(program):
    proto, expected = traced(program)
    for source in [proto, xla_optimize(proto)]:
        for written in [convert(source, "pb"), proto_of(convert(source, "hlo").decode())]:
            assert_close(xla_run(written, PROGRAMS[program]), expected)


@each_device
@pytest.mark.parametrize("reverse", [False, True])
def test_the_scan_op_of_other_platforms(reverse, device):
    x = normal(3, 5, 2)
    text = lower(lambda x: lax.cumsum(x, axis=1), [x], "cuda").as_text("hlo")
    assert "num_carries=1" in text
    text = text.replace("num_carries=1", f"num_carries=1, is_reverse={str(reverse).lower()}")
    for module in [text.encode(), proto_of(text)]:
        assert_close(run(module, [x], device), [lax.cumsum(x, axis=1, reverse=reverse)])


def test_elided_constants_are_refused():
    inputs = PROGRAMS[tables]
    with pytest.raises(RuntimeError, match="print it with large constants"):
        run(lower(tables, inputs).compiler_ir("hlo").as_hlo_text().encode(), inputs, "interpreter")


@pytest.mark.parametrize("dialect", ["hlo", "stablehlo"])
def test_a_module_for_another_platform_is_told_how_to_export(dialect):
    inputs = [np.eye(3, dtype=np.float32)]
    module = lower(jnp.linalg.cholesky, inputs, "cpu").as_text(dialect).encode()
    with pytest.raises(RuntimeError, match=r'(?s)lapack_spotrf.*platforms=\["vulkan"\]'):
        run(module, inputs, "interpreter")
