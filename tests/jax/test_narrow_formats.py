"""Types of fewer than 8 bits and quantized types, through each reader and printer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.lib.mlir.dialects import hlo
from support import DEVICES, convert, lower, normal, proto_of, run, text_of, xla_run


def bytecode_of(text):
    return hlo.serialize_portable_artifact_str(text, hlo.get_current_version())


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4, jnp.int2, jnp.uint2, jnp.float4_e2m1fn])
def test_constants_and_files_keep_every_code(dtype):
    codes = np.random.default_rng(0).integers(0, 1 << jax.dtypes.itemsize_bits(dtype), (2, 11, 11), np.uint8)
    x, constant = codes.view(dtype)
    lowered = lower(lambda x: (jnp.concatenate([x.T, constant]), constant[0, :3]), [x])
    want = [np.concatenate([codes[0].T, codes[1]]), codes[1, 0, :3]]
    text, proto = lowered.as_text(), lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    printed = [convert(proto, to) for to in ["hlo", "pb", "stablehlo"]]
    for module in [text.encode(), bytecode_of(text), proto, text_of(proto), *printed, bytecode_of(printed[2].decode())]:
        for got, expected in zip(run(module, [np.asfortranarray(x)], "interpreter"), want, strict=True):
            np.testing.assert_array_equal(got.view(np.uint8), expected)
    for ours in [proto_of(printed[0].decode()), printed[1]]:
        np.testing.assert_array_equal(xla_run(ours, [x])[0].view(np.uint8), want[0])


class Quantized:
    """A quantized tensor type, and the specification's formulas for it."""

    def __init__(self, shape, storage, scales, zeros=0, axis=None, ends=None):
        bits, pairs = int(storage[1:]), [f"{s}:{z}" for s, z in np.broadcast(scales, zeros)]
        self.ends = ends or ((0, 2**bits - 1) if storage[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1))
        along = [-1 if i == axis else 1 for i in range(len(shape))]
        self.scales, self.zeros = (np.float32(it).reshape(along) for it in (scales, zeros))
        sizes, ends = "".join(f"{size}x" for size in shape), f"<{ends[0]}:{ends[1]}>" if ends else ""
        parameters = f", {pairs[0]}" if axis is None else f":{axis}, {{{', '.join(pairs)}}}"
        self.text = f"tensor<{sizes}!quant.uniform<{storage}{ends}:f32{parameters}>>"
        self.shape, self.floats = shape, f"tensor<{sizes}f32>"

    def rounded(self, x):
        return (np.rint(np.clip(np.float32(x) / self.scales + self.zeros, *self.ends)) - self.zeros) * self.scales


def check(op, operands, result, reference, device):
    """`op` is in the generic form, without its types. An operand that is a shape stays in floats."""
    inputs = [normal(*getattr(it, "shape", it), seed=seed) * 2 for seed, it in enumerate(operands)]
    floats = [f"tensor<{''.join(f'{size}x' for size in x.shape)}f32>" for x in inputs]
    types, body = [getattr(it, "text", plain) for it, plain in zip(operands, floats, strict=True)], ""
    for i, (plain, own) in enumerate(zip(floats, types, strict=True)):
        body += f"%{i} = stablehlo.{'convert' if own == plain else 'uniform_quantize'} %x{i} : ({plain}) -> {own}\n"
    want = reference(
        *(it.rounded(x) if isinstance(it, Quantized) else x for it, x in zip(operands, inputs, strict=True))
    )
    out = f"tensor<{''.join(f'{size}x' for size in want.shape)}f32>"
    body += f"%r = {op} : ({', '.join(types)}) -> {result.text if result else out}\n"
    body += f"%y = stablehlo.uniform_dequantize %r : ({result.text}) -> {out}\n" if result else ""
    parameters = ", ".join(f"%x{i}: {plain}" for i, plain in enumerate(floats))
    text = f"func.func @main({parameters}) -> {out} {{\n{body}return {'%y' if result else '%r'} : {out}\n}}"
    for module in [text.encode(), bytecode_of(text)]:
        np.testing.assert_array_equal(run(module, inputs, device)[0], result.rounded(want) if result else want)
    return convert(text.encode(), "hlo").decode()


# Scales are small multiples of powers of two, so that every sum is exact in any order.
SCALES = [1 / 4, 3 / 8, 1 / 16, 1 / 2, 5 / 16]


@pytest.mark.parametrize("device", DEVICES)
def test_elementwise_ops_and_moves(device):
    a, b = Quantized((5, 7), "i8", 1 / 32, -3, ends=(-100, 127)), Quantized((5, 7), "u4", 3 / 8, 9)
    check(
        '"stablehlo.multiply"(%0, %1)', [a, a], Quantized((5, 7), "i8", 1 / 8, 5, ends=(-100, 127)), np.multiply, device
    )
    check('"stablehlo.uniform_quantize"(%0)', [b], Quantized((5, 7), "i16", 0.001, 300), lambda x: x, device)
    rows, columns = (
        Quantized(shape, "i4", SCALES, [0, 1, -2, 3, 0], axis) for shape, axis in [((5, 7), 0), ((7, 5), 1)]
    )
    check('"stablehlo.transpose"(%0) {permutation = array<i64: 1, 0>}', [rows], columns, np.transpose, device)

    scalar = Quantized((), "u4", 3 / 8, 9)
    largest = f"""\"stablehlo.reduce"(%0, %1) ({{ ^bb(%a: {scalar.text}, %b: {scalar.text}):
      %c = stablehlo.maximum %a, %b : {scalar.text}
      stablehlo.return %c : {scalar.text} }}) {{dimensions = array<i64: 1>}}"""
    check(largest, [b, scalar], Quantized((5,), "u4", 3 / 8, 9), lambda x, y: np.maximum(x.max(1), y), device)


@pytest.mark.parametrize("device", DEVICES)
def test_dots_and_convolutions(device):
    numbers = "#stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>"
    dot = f'"stablehlo.dot_general"(%0, %1) {{dot_dimension_numbers = {numbers}}}'
    lhs, rhs = Quantized((3, 40), "i8", 1 / 16, 7), Quantized((5, 40), "i8", SCALES, 0, 0)
    text = check(dot, [lhs, rhs], Quantized((3, 5), "i8", 1 / 2, -4), lambda a, b: a @ b.T, device)
    assert any(" dot(" in line and "s32[3,5]" in line for line in text.splitlines()), text
    check(dot, [(3, 1), Quantized((5, 1), "i4", SCALES, 0, 0)], None, lambda a, b: a @ b.T, device)

    convolution = """"stablehlo.convolution"(%0, %1) {batch_group_count = 1, feature_group_count = 1,
      dimension_numbers = #stablehlo.conv<[b, f, 0]x[o, i, 0]->[b, f, 0]>, padding = dense<1> : tensor<1x2xi64>}"""
    image, kernel = Quantized((2, 3, 9), "i8", 1 / 16, -20), Quantized((5, 3, 3), "i8", SCALES, 0, 0)
    result = Quantized((2, 5, 9), "i32", np.float32(SCALES) / 16, 0, 1)
    text = check(convolution, [image, kernel], result, lambda x, w: np.asarray(jax.lax.conv(x, w, [1], "SAME")), device)
    assert any(" convolution(" in line and "s32[2,5,9]" in line for line in text.splitlines()), text
