import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback, serialize_executable
from oracle import agrees, normal


def test_devices():
    assert [(device.platform, device.id) for device in jax.devices()] == [("vulkan", id) for id in range(4)]
    assert repr(jax.devices()[1]) == "VulkanDevice(id=1)"


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "float16", "bfloat16", "float8_e4m3fn", "float32", "complex64"]
)
def test_transfers_keep_every_bit_whatever_the_strides(dtype):
    whole = (np.arange(60).reshape(3, 4, 5) % 7).astype(jnp.dtype(dtype))
    for view in [whole, whole.T, whole[::-1, 1::2], whole[:0], whole[1, 2, 3], np.broadcast_to(whole[0, 0], (2, 5))]:
        moved = jax.device_put(jax.device_put(view), jax.devices()[2])
        assert (moved.device, moved.shape, moved.dtype) == (jax.devices()[2], view.shape, view.dtype)
        assert np.asarray(moved).tobytes() == view.tobytes()


def test_eager_ops():
    agrees(lambda x: (jnp.tanh(x) @ x.T + 1)[1:].sum(0), normal(3, 5))


def test_grad_vmap_and_scan():
    def loss(weights, sequence):
        return lax.scan(lambda state, x: (jnp.tanh(weights @ state + x), state.sum()), sequence[0], sequence)[1].sum()

    agrees(jax.jit(jax.vmap(jax.value_and_grad(loss), (None, 0))), normal(4, 4) / 2, normal(3, 5, 4))


def test_random():
    def draw(seed):
        first, second = jax.random.split(jax.random.key(seed))
        return jax.random.bits(first, (5,)).view(jnp.uint8), jax.random.normal(second, (5,))

    agrees(jax.jit(draw), 7)


def test_64_bit_mode():
    with jax.enable_x64():
        agrees(jax.jit(lambda x, n: (jnp.exp(x), n * 3)), normal(5, dtype=float), np.int64(2**40), tolerance=1e-14)


def test_eigh_and_svd():
    def decompose(x):
        values, vectors = jnp.linalg.eigh(x @ x.T)
        u, s, vh = jnp.linalg.svd(x, full_matrices=False)
        return values, (vectors * values) @ vectors.T, s, (u * s) @ vh

    agrees(jax.jit(decompose), normal(4, 4), tolerance=1e-4)


def test_donation_and_memory_statistics():
    def in_use():
        jax.block_until_ready(jax.live_arrays("vulkan"))
        gc.collect()
        return jax.devices()[0].memory_stats()["bytes_in_use"]

    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    before, first = in_use(), jax.device_put(np.zeros(1 << 16, np.float32))
    assert in_use() >= before + first.nbytes
    x = step(first)
    assert first.is_deleted()
    settled = in_use()
    for _ in range(200):
        x = step(x)
    assert in_use() == settled
    np.testing.assert_array_equal(x, 201)
    analysis = step.lower(x).compile().memory_analysis()
    assert analysis.argument_size_in_bytes == analysis.alias_size_in_bytes == x.nbytes


def spin(x, steps):
    return lax.fori_loop(0, steps, lambda _, x: jnp.roll(x, 1) + 1, x)


def test_python_runs_ahead_of_the_device():
    x = (jnp.full(1 << 18, -1.0, jnp.float32) + 1).block_until_ready()
    slow = jax.jit(spin, static_argnums=1)(x, 2000)
    later = slow + 1
    later.copy_to_host_async()
    assert not later.is_ready()
    np.testing.assert_array_equal(later, 2001)
    assert slow.is_ready()


def test_work_in_flight_outlives_donation_and_deletion():
    x = jax.jit(spin, static_argnums=1)(jnp.zeros(1 << 16), 200)
    read, moved = x * 2, jax.device_put(x, jax.devices()[1])
    donated = jax.jit(lambda x: -x, donate_argnums=0)(x)
    last = donated - 1
    donated.delete()
    for array, value in [(read, 400), (moved, 200), (last, -201)]:
        np.testing.assert_array_equal(array, value)


def test_a_callback_can_use_the_device():
    def on_device(x):
        return np.asarray(jax.jit(spin)(jax.device_put(x, jax.devices()[0]), 50))

    np.testing.assert_array_equal(jax.jit(lambda x: jax.pure_callback(on_device, x, x))(jnp.zeros(4) + 1), 51)


def test_serialized_executable():
    compiled = jax.jit(lambda x: x * 2).lower(normal(3)).compile()
    serialized = serialize_executable.serialize(compiled)
    loaded = serialize_executable.deserialize_and_load(*serialized, execution_devices=jax.devices()[:1])
    np.testing.assert_array_equal(loaded(normal(3)), normal(3) * 2)


def test_a_stored_plan_keeps_loops_branches_and_constants():
    def program(x):
        x = lax.while_loop(lambda x: x.sum() < 999, lambda x: jnp.abs(x @ normal(9, 9)), x)
        return lax.cond(x[0, 0] > 0, jnp.sort, jnp.sin, lax.scan(lambda a, b: (a + b, a), x[0], x)[1])

    compiled = jax.jit(program).lower(normal(9, 9)).compile()
    serialized = serialize_executable.serialize(compiled)
    loaded = serialize_executable.deserialize_and_load(*serialized, execution_devices=jax.devices()[:1])
    np.testing.assert_array_equal(loaded(normal(9, 9)), compiled(normal(9, 9)))


@pytest.mark.parametrize("ordered", [False, True])
def test_debug_print(capsys, ordered):
    jax.jit(lambda n: lax.fori_loop(0, n, lambda i, _: jax.debug.print("step {}", i, ordered=ordered), None))(3)
    jax.effects_barrier()
    assert capsys.readouterr().out == "step 0\nstep 1\nstep 2\n"


def test_callbacks():
    seen = []

    def program(x):
        io_callback(lambda x: seen.append(x.shape), None, x, ordered=True)
        return jax.pure_callback(lambda x: (np.conj(x), x.real > 0), (x, x.real > 0), x * 1j + 1)

    agrees(jax.jit(program), normal(2, 3).astype(np.complex64))
    jax.effects_barrier()
    assert seen == [(2, 3), (2, 3)]


@pytest.mark.parametrize(
    ("function", "message"), [(lambda x: 1 // 0, "ZeroDivisionError"), (lambda x: x[:1], r"float32\[1\], but")]
)
def test_a_callback_that_fails_raises(function, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.jit(lambda x: jax.pure_callback(function, x, x))(normal(2))


def test_checkify():
    error, _ = jax.jit(checkify.checkify(lambda x: checkify.check(x > 0, "{} is too small", x)))(-2)
    assert "-2 is too small" in error.get()


def test_an_op_that_cannot_run_names_itself_and_the_line():
    def program(x):
        return jax.ffi.ffi_call("my_kernel", x)(x)

    line = program.__code__.co_firstlineno + 1
    with pytest.raises(jax.errors.JaxRuntimeError, match=rf"test_one_device.py:{line}:.*my_kernel"):
        jax.jit(program)(normal(2))
    with pytest.raises(jax.errors.JaxRuntimeError, match="f6e2m3fn"):
        jax.device_put(np.zeros(2, jnp.float6_e2m3fn))
    assert jnp.add(1, 2) == 3


def test_running_out_of_memory_raises():
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        (jnp.ones((1 << 20, 1 << 20))[0] + 1).block_until_ready()
    assert jnp.add(1, 2) == 3
