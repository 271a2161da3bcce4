import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from oracle import assert_close, normal
from training import Training
from vulkhlo import partitioner


def mesh_of(platform, order=(0, 1, 2, 3)):
    return Mesh(np.array(jax.devices(platform))[list(order)].reshape(2, 2), ("a", "b"))


def check(program, order=(0, 1, 2, 3)):
    """Runs `program(mesh, x)` on both back ends with `x` split along both axes. Returns whether Shardy split ours."""

    def run(mesh):
        x = jax.device_put(normal(8, 4), NamedSharding(mesh, P("a", "b")))
        compiled = jax.jit(lambda x: program(mesh, x)).lower(x).compile()
        return compiled(x), compiled

    (found, compiled), (expected, _) = (run(mesh_of(platform, order)) for platform in ["vulkan", "cpu"])
    assert_close(found, expected)
    return "gathered_operands" not in compiled.as_text()


PROGRAMS = {
    "softmax": lambda mesh, x: jax.nn.softmax(x @ x.T),
    "reshard": lambda mesh, x: lax.with_sharding_constraint(x * 2, NamedSharding(mesh, P("b", None))),
    "slice": lambda mesh, x: jnp.roll(x, 3, 0)[1:6],
    "sort": lambda mesh, x: (jnp.sort(x, 0), jnp.cumsum(x, 1), x.argmax()),
    "scan": lambda mesh, x: lax.scan(lambda total, row: (total + row, total), x[0], x),
    "shard_map": lambda mesh, x: jax.shard_map(
        lambda x: lax.ppermute(lax.psum(x, "a"), "b", [(0, 1), (1, 0)]) + lax.axis_index("b"),
        mesh=mesh,
        in_specs=P("a", "b"),
        out_specs=P(None, "b"),
    )(x),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_named_sharding(name):
    is_split = check(PROGRAMS[name], order=(2, 0, 3, 1))
    # An older Shardy gives up on some of these, whose operands are then gathered.
    assert is_split or jax.__version_info__ < (0, 12)


def test_each_device_holds_only_its_share():
    mesh = mesh_of("vulkan")
    x = jax.device_put(normal(64, 64), NamedSharding(mesh, P("a", "b")))
    compiled = jax.jit(lambda x: x * 2).lower(x).compile()
    assert compiled(x).sharding.is_equivalent_to(x.sharding, 2)
    assert compiled.memory_analysis().temp_size_in_bytes < x.nbytes


def test_a_partitioner_that_dies_costs_only_speed():
    assert check(lambda mesh, x: x + 1)
    partitioner._child.kill()
    assert not check(PROGRAMS["softmax"])
    assert check(lambda mesh, x: x + 3)


def test_a_program_without_outputs(capsys):
    x = jax.device_put(np.ones(4), NamedSharding(mesh_of("vulkan"), P(("a", "b"))))
    assert jax.jit(lambda x: jax.debug.print("{}", x.sum()))(x) is None
    assert capsys.readouterr().out == "4.0\n"


def test_pmap():
    x = normal(4, 3)
    found = jax.pmap(lambda x: x - lax.pmean(x, "i"), "i")(x)
    assert_close(found, x - x.mean(0))


def test_a_callback_runs_once_outside_shard_map_and_on_each_device_inside():
    seen, mesh = [], mesh_of("vulkan")

    def note(x):
        return jax.pure_callback(lambda x: seen.append(x.shape) or x + 1, x, x)

    x = jax.device_put(normal(8, 4), NamedSharding(mesh, P("a", "b")))
    inner = jax.shard_map(note, mesh=mesh, in_specs=P("a", "b"), out_specs=P("a", "b"), check_vma=False)
    assert_close(jax.jit(lambda x: inner(note(x)))(x), normal(8, 4) + 2)
    assert seen == [(8, 4)] + [(4, 2)] * 4


def test_ordered_callbacks_inside_shard_map_run_in_order_on_each_device():
    seen, mesh = [], mesh_of("vulkan")

    def note(x):
        io_callback(lambda x: seen.append(x.item()), None, x, ordered=True)
        return io_callback(lambda x: seen.append(x.item()) or x + 10, x, x + 10, ordered=True)

    inner = jax.shard_map(note, mesh=mesh, in_specs=P(("a", "b")), out_specs=P(("a", "b")), check_vma=False)
    twice = jax.jit(lambda x: inner(inner(x)))
    np.testing.assert_array_equal(twice(twice(jnp.arange(4))), np.arange(80, 84))
    jax.effects_barrier()
    for device in range(4):
        assert [number for number in seen if number % 10 == device] == list(range(device, 80, 10))


@pytest.mark.parametrize("count", [1, 4])
def test_flax_and_optax(count):
    losses = Training(jax.devices()[:count]).run(10)
    assert_close(losses, Training(jax.devices("cpu")[:1]).run(10))
    assert float(losses[-1]) < float(losses[0]) / 2


DECOMPOSITIONS = {
    "solve": lambda a: jnp.linalg.solve(a, a[..., :2] + 1),
    "complex solve": lambda a: jnp.linalg.solve(a * (1 + 1j), a[..., :2] * 1j),
    "eigenvalues": jnp.linalg.eigvalsh,
    "tridiagonal": lambda a: abs(lax.linalg.tridiagonal(a @ a.mT)[2]),
}


@pytest.mark.parametrize("name", DECOMPOSITIONS)
@pytest.mark.parametrize("is_manual", [False, True])
def test_decompositions_of_matrices_whose_types_have_shardings(name, is_manual):
    matrices, function = normal(4, 5, 5) / 4 + np.eye(5, dtype=np.float32), DECOMPOSITIONS[name]
    with jax.default_device(jax.devices("cpu")[0]):
        expected = function(matrices)
    with jax.set_mesh(jax.make_mesh((4,), ("a",), (jax.sharding.AxisType.Explicit,))):
        sharded = jax.shard_map(function, out_specs=P("a")) if is_manual else function
        assert_close(jax.jit(sharded)(jax.device_put(matrices, P("a"))), expected, 1e-4)
