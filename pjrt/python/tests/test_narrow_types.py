"""Types of fewer than 8 bits have so few values that every op is checked on all of them."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

INTEGERS = [jnp.int4, jnp.uint4, jnp.int2, jnp.uint2]
F4 = jnp.float4_e2m1fn
TYPES = [*INTEGERS, F4]


def bits_of(dtype):
    return jax.dtypes.itemsize_bits(dtype)


def every(dtype):
    return np.arange(1 << bits_of(dtype), dtype=np.uint8).view(dtype)


def random(dtype, *shape):
    return np.random.default_rng(shape).choice(every(dtype), shape)


def same_bits(function, *arguments, oracle=None):
    """`function` gives a dictionary of arrays. XLA computes `oracle` in its place, if there is one."""
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(oracle or function)(*arguments)
    for name, ours in jax.jit(function)(*arguments).items():
        assert {device.platform for device in ours.devices()} == {"vulkan"}
        found, wanted = np.asarray(ours), np.asarray(expected[name])
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), name
        np.testing.assert_array_equal(*(it.reshape(-1).view(np.uint8) for it in (found, wanted)), err_msg=name)


@pytest.mark.parametrize("dtype", TYPES)
def test_arithmetic_on_every_pair(dtype):
    unary, binary = "neg sign", "add sub mul div rem max min eq ne lt le gt ge"
    if dtype == F4:
        unary += " abs floor ceil round sqrt rsqrt exp log tanh sin is_finite"
    else:
        unary += " bitwise_not population_count clz"
        binary += " bitwise_and bitwise_or bitwise_xor shift_left shift_right_logical shift_right_arithmetic"

    def program(a, b):
        results = {name: getattr(lax, name)(a) for name in unary.split()}
        return results | {name: getattr(lax, name)(a, b) for name in binary.split()} | {"clamp": lax.clamp(a, b, a.T)}

    def oracle(a, b):
        # JAX 0.11's XLA counts eight bits of a negative number, so it gets each number's own bits in a byte.
        own_bits = a.astype(np.uint8) & (1 << bits_of(dtype)) - 1
        return program(a, b) | {"population_count": lax.population_count(own_bits).astype(dtype)}

    same_bits(program, *np.meshgrid(every(dtype), every(dtype)), oracle=oracle)


@pytest.mark.parametrize("dtype", TYPES)
def test_conversions(dtype):
    ties = np.arange(-70, 70, dtype=np.float32) / 4
    ends = np.float32([np.nan, -np.nan, np.inf, -np.inf, 1e30, -1e30, -0.0, -1e-30])
    floats = np.concatenate([ties, np.nextafter(ties[ties != 0], 99), np.nextafter(ties[ties != 0], -99), ends])
    sources = [floats, floats.astype(jnp.bfloat16), ties.astype(np.float64) + 1e-12, np.arange(-300, 300) * 7]
    sources += [np.arange(256, dtype=np.uint8), np.array([True, False]), *map(every, TYPES)]
    targets = [bool, np.int8, np.uint8, np.int64, np.uint32, np.float16, jnp.bfloat16, np.float32, jnp.float8_e4m3fn]

    def program(own, *sources):
        results = {f"from {i}": lax.convert_element_type(x, dtype) for i, x in enumerate(sources)}
        return results | {f"to {np.dtype(to)}": lax.convert_element_type(own, to) for to in targets}

    with jax.enable_x64():
        # XLA takes f4's 6 for infinity when it makes an integer, so it gets the same numbers in `float16`.
        given = [every(dtype), *sources]
        wide = [x.astype(np.float16) if x.dtype == F4 else x for x in given]
        same_bits(lambda given, _: program(*given), given, wide, oracle=lambda _, wide: program(*wide))


@pytest.mark.parametrize(("dtype", "columns"), [(jnp.int4, 7), (jnp.uint4, 8), (jnp.int2, 6), (F4, 10)])
def test_rows_that_share_bytes_are_moved_and_updated(dtype, columns):
    def program(x, y, i):
        def step(state, row):
            return lax.max(jnp.roll(state, 1), row), lax.min(state, row)

        return {
            "transpose": x.T[1:, ::-2],
            "joined": jnp.concatenate([x[:, :3], y], 1),
            "padded": lax.pad(x, y[0, 0], [(1, 0, 1), (-1, 2, 0)]),
            "window": lax.dynamic_slice(x, (i[0], i[1]), (2, 3)),
            "update": lax.dynamic_update_slice(x, y[:2, :3], (i[0], i[1])),
            "row": lax.dynamic_update_slice(x, y[:1], (i[0], 0)),
            "gather": x[i],
            "scatter": x.at[i, i[::-1]].max(y[0, :4]),
            "greatest": lax.reduce(x, y[0, 0], lax.max, (1,)),
            "last": lax.scan(step, y[0], x)[0],
            "stacked": lax.scan(step, y[0], x)[1],
            "branch": lax.cond(i[0] > 0, lambda: x[1:], lambda: y[:-1]),
            "constant": jnp.where(x > y, x, random(dtype, columns)),
            "iota": lax.broadcasted_iota(dtype, (3, 19), 1),
            "one": x[2, 3],
            "none": x[:0],
        }

    same_bits(program, random(dtype, 5, columns), random(dtype, 6, columns)[1:], np.int32([3, 1, 1, 4]))


@pytest.mark.parametrize("dtype", TYPES)
def test_bit_casts_products_and_sorts(dtype):
    wide = jnp.float32 if dtype == F4 else jnp.int32

    def program(x, words, floats, through=dtype):
        return {
            "to bytes": lax.bitcast_convert_type(x.reshape(-1, 8 // bits_of(dtype)), jnp.uint8),
            "to words": lax.bitcast_convert_type(x.reshape(-1, 32 // bits_of(dtype)), jnp.int32),
            "from words": lax.bitcast_convert_type(words, dtype),
            "weights": floats @ x.astype(jnp.float32) + 0.5,
            "dot": lax.dot(x.astype(through), x.astype(through).T, preferred_element_type=wide),
            "sort": lax.sort(x.astype(through)).astype(dtype),
            "sum": x.astype(wide).sum(0) if dtype == F4 else lax.reduce_sum(x, (0,)),
        }

    # XLA's CPU back end refuses such a dot, and does not sort 2-bit integers.
    arguments = random(dtype, 6, 16), np.int32([-7, 0x12345678, 99]), np.arange(12, dtype="f").reshape(2, 6)
    same_bits(program, *arguments, oracle=lambda *arguments: program(*arguments, through=wide))


def test_the_device_holds_them_packed():
    x = random(jnp.int4, 301, 33)
    for view in [x, x.T, x[::2, 1::3], x[0, :1], x[:0]]:
        np.testing.assert_array_equal(jax.device_put(view), view, strict=True)

    weights, row = random(jnp.int4, 1024, 512), np.ones(512, np.float32)
    gc.collect()
    before = jax.devices()[0].memory_stats()["bytes_in_use"]
    weights = jax.device_put(weights).block_until_ready()
    assert jax.devices()[0].memory_stats()["bytes_in_use"] - before == weights.size // 2
    memory = jax.jit(lambda w, row: w.astype(row.dtype) @ row).lower(weights, row).compile().memory_analysis()
    assert memory.argument_size_in_bytes == weights.size // 2 + row.nbytes
    assert memory.temp_size_in_bytes < weights.size // 8


def test_callbacks_and_collectives():
    x = random(jnp.int4, 4, 3)
    flipped = jax.jit(lambda x: jax.pure_callback(lambda x: np.asarray(x)[::-1], x, -x))(x)
    np.testing.assert_array_equal(flipped, (-x[::-1]).astype(x.dtype), strict=True)

    def exchange(own):
        return lax.psum(own, "a"), lax.all_gather(own, "a", tiled=True)[::-1][:1]

    mesh = Mesh(np.array(jax.devices()), ("a",))
    sums, last = jax.jit(jax.shard_map(exchange, mesh=mesh, in_specs=P("a"), out_specs=P("a")))(x)
    np.testing.assert_array_equal(sums, np.tile(x.astype(int).sum(0).astype(jnp.int4), (4, 1)), strict=True)
    np.testing.assert_array_equal(last, np.tile(x[3], (4, 1)), strict=True)
