"""Writes the files in `fixtures`: programs as JAX emits them, and what JAX's CPU back end computes for them.

Run it from this folder, with `jax` and `flatbuffers` installed. Each line of `NAME.runs` is `in` or `out`, a type,
the sizes and the bytes of a tensor, and a blank line separates two runs.
"""

import os
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from jax._src.lib.mlir.dialects import chlo, hlo
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.scipy import special
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_include_full_tracebacks_in_locations", False)
jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
FOLDER = Path("fixtures")
MULTIPLE = ("mod(rows, 4) == 0", "rows >= 4")
EVERY_TYPE = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64
complex128 float8_e5m2 float8_e4m3 float8_e3m4 float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz
float8_e8m0fnu int2 int4 uint2 uint4 float4_e2m1fn"""
RANDOM = np.random.default_rng(0)
TYPES = {"bool": "pred", "int32": "s32", "uint32": "u32", "uint8": "u8", "int8": "s8", "bfloat16": "bf16"}
TYPES |= {"float16": "f16", "float32": "f32", "float64": "f64", "complex64": "c64"}
QR = [export.DisabledSafetyCheck.custom_call(name) for name in ("Qr", "ProductOfElementaryHouseholderReflectors")]


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def write_runs(name, function, runs):
    def lines(kind, tensors):
        arrays = [np.asarray(tensor) for tensor in jax.tree.leaves(tensors)]
        return [f"{kind} {TYPES[a.dtype.name]} [{','.join(map(str, a.shape))}] x{a.tobytes().hex()}\n" for a in arrays]

    blocks = ["".join(lines("in", inputs) + lines("out", jax.jit(function)(*inputs))) for inputs in runs]
    (FOLDER / f"{name}.runs").write_text("\n".join(blocks))


def write_bytecode(name, text, version):
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(text)
        (FOLDER / name).write_bytes(hlo.serialize_portable_artifact(module, version, True))


def lowered(name, function, inputs, **options):
    """Writes short and generic text, and gives the short."""
    module = jax.jit(function, **options).trace(*inputs).lower(lowering_platforms=("vulkan",)).compiler_ir()
    (FOLDER / f"{name}.mlir").write_text(module.operation.get_asm())
    (FOLDER / f"{name}.generic.mlir").write_text(module.operation.get_asm(print_generic_op_form=True))
    write_runs(name, function, [inputs])
    return module.operation.get_asm()


def exported(name, function, shapes, runs, platforms=("vulkan",), constraints=()):
    scope = export.SymbolicScope(constraints)
    pairs = zip(shapes, runs[0], strict=False)
    specs = [jax.ShapeDtypeStruct(export.symbolic_shape(s, scope=scope), x.dtype) for s, x in pairs]
    result = export.export(jax.jit(function), platforms=platforms, disabled_checks=QR)(*specs)
    (FOLDER / f"{name}.exported").write_bytes(result.serialize())
    write_runs(name, function, runs)


def many_ops(x, kernel, indices):
    image = x.reshape(1, 1, 4, 6)
    triangle = jnp.tril(x[:, :4]) + 4 * jnp.eye(4)
    return (
        lax.conv_general_dilated(image, kernel, (2, 1), ((1, 0), (0, 2)), (1, 2), (1, 1)),
        jax.grad(lambda a: lax.reduce_window(a, -np.inf, lax.max, (2, 2), (2, 1), "SAME").sum())(x),
        x[indices],
        x.at[indices].add(1.5),
        lax.sort((x, -x), dimension=0),
        lax.top_k(x, 2),
        jnp.argmax(x, 1),
        lax.pad(x, 0.5, ((1, -1, 1), (0, 2, 0)))[::2, ::-1].T,
        lax.dynamic_update_slice(x, lax.dynamic_slice(x, (indices[0], 1), (2, 2)), (0, indices[1])),
        jnp.einsum("bij,bkj->bik", x.reshape(2, 2, 6), x.reshape(2, 2, 6)),
        lax.fori_loop(0, indices[0], lambda i, a: a * x[0] + i, x[1]),
        lax.switch(indices[1], [lambda: x[0], lambda: x[1] * 2, lambda: -x[2]]),
        jnp.fft.rfft(x[0]),
        lax.linalg.triangular_solve(triangle, x, left_side=True, lower=True, transpose_a=True),
        lax.reduce_precision(x[0], 5, 3),
        lax.bitcast_convert_type(x[0], np.uint8),
        lax.optimization_barrier((x[0, 0], indices)),
        jnp.where(np.arange(11) % 3 == 0, np.arange(11, dtype=np.int8) - 5, jnp.int8(7)),
        x[0, :3].astype(jnp.bfloat16) * np.array([1.5, -0.1, np.inf], jnp.bfloat16),
        x[0, :2] + np.array([1 + 2j, -0.5j], np.complex64),
        jnp.cumsum(x, 1),
    )


def chlo_op(op):
    """An op that only older releases of JAX emit, with XLA's own expansion on the CPU."""
    primitive = Primitive(op.__name__)
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, lambda _, x: [op(x)])
    return primitive.bind


def special_functions(x, y):
    z = lax.complex(x, y)[:12]
    order = jnp.arange(x.size, dtype=x.dtype) % 4
    return (
        [chlo_op(op)(x) for op in (chlo.erfc, chlo.lgamma, chlo.digamma)],
        chlo_op(chlo.erf_inv)(jnp.tanh(x / 2)),
        special.zeta(jnp.abs(y) + 1.25, jnp.abs(x) + 0.5),
        lax.polygamma(order, jnp.abs(x) + 0.25),
        [lax.bitcast_convert_type(lax.nextafter(x, target), np.int32) for target in (y, x, -x)],
        [jnp.arctan(x), jnp.arctan(z), lax.square(z), lax.erf(x), jnp.arcsinh(x)],
    )


def sizes(x, y):
    """`x` has the shape (2*b + 1, n + b), and `y` has (n,)."""
    b, n = x.shape[0] // 2, y.shape[0]
    return (
        x[1:].reshape(b, 2, -1).sum(1),
        jnp.array([(n - 7) // 3, (n - 7) % 3, (b * n) // (n + 1), jax.core.max_dim(n, 3), jax.core.min_dim(b, n)]),
        [lax.div(jnp.int32(n - 7), 3), lax.rem(jnp.int32(n - 7), 3), jnp.int32(n) > 2, jnp.int32(n) * 1_500_000_000],
        x[::2, :n] * y + jnp.arange(b + 1)[:, None],
        lax.top_k(x, n),
        lax.dynamic_slice(x, (jnp.argmax(y), 0), (b, n)),
        jnp.pad(y, (b, 1)),
        lax.conv(y[None, None], jnp.ones((1, 1, 3)), (2,), "SAME")[0, 0],
        jnp.cumsum(y),
        lax.scan(lambda total, row: (total + row[:n], total.sum()), y, x),
        lax.cond(y[0] > 0, lambda: x[:b, 0], lambda: x[b + 1 :, 0]),
        jnp.sort(y).at[jnp.arange(n) // 2].add(y),
    )


def sharded(mesh):
    def local(a):
        shifted = lax.ppermute(a, "x", [(0, 1), (1, 0)])
        return lax.psum(a, "x") + lax.all_gather(shifted, ("y", "x"), tiled=True)[2:6] * lax.axis_index("y")

    def function(a, b):
        a = jax.shard_map(local, mesh=mesh, in_specs=P("x", "y"), out_specs=P("x", "y"))(a)
        return a, lax.with_sharding_constraint(b[::-1] + b.sum(), NamedSharding(mesh, P(("y", "x"))))

    return function


def main():
    inputs = floats(4, 6), floats(2, 1, 2, 3), np.array([3, 1, 3], np.int32)
    text = lowered("many_ops", many_ops, inputs)
    for version in ("1.0.0", "1.25.3"):
        write_bytecode(f"many_ops.{version}.mlirbc", text, version)

    x = np.concatenate([3 * floats(24), np.float32([0, 1, 2, -1, 0.5, 1e-6, 8.5, -7.25])])
    lowered("special", special_functions, (x, floats(x.size)))
    (FOLDER / "special.generic.mlir").unlink()

    runs = [(floats(2 * b + 1, n + b), floats(n)) for b, n in ((1, 1), (2, 4), (3, 9))]
    exported("sizes", sizes, ["2*b + 1, n + b", "n"], runs)
    runs = [(floats(rows, 2),) for rows in (4, 8)]
    exported(
        "multiple", lambda x: x.reshape(x.shape[0] // 4, 8).sum(0) + x[3, 0], ["rows, 2"], runs, constraints=MULTIPLE
    )

    def for_platforms(unused, a, also_unused):
        return jnp.abs(jnp.linalg.qr(a)[1]), lax.erf(a), lax.top_k(a, 1)

    runs = [(floats(2), floats(3, 3), np.int32(1))]
    exported("platforms", for_platforms, ["2", "3, 3", ""], runs, platforms=("cpu", "vulkan"))
    exported("for_cpu", lambda a: jnp.linalg.qr(a)[1], ["2, 2"], [(floats(2, 2),)], platforms=("cpu",))
    (FOLDER / "for_cpu.runs").unlink()

    mesh = jax.make_mesh((2, 2), ("x", "y"), axis_types=(AxisType.Auto,) * 2)
    split = [NamedSharding(mesh, spec) for spec in (P("x", "y"), P("y"), P(("y", "x")))]
    inputs = floats(8, 4), floats(8)
    text = lowered("sharded", sharded(mesh), inputs, in_shardings=split[:2], out_shardings=(None, split[2]))
    write_bytecode("sharded.mlirbc", text, "1.25.3")

    def in_every_type(a):
        return [lax.with_sharding_constraint(a.astype(dtype), split[1]) for dtype in EVERY_TYPE.split()]

    with jax.enable_x64():
        write_bytecode("every_type.mlirbc", jax.jit(in_every_type).lower(floats(2)).as_text(), "1.25.3")

    # JAX's own context lacks the dialect of quantized types.
    quantized = hlo.serialize_portable_artifact_str((FOLDER / "quantized.mlir").read_text(), "1.25.3")
    (FOLDER / "quantized.mlirbc").write_bytes(quantized)


if __name__ == "__main__":
    main()
