"""Batch norm, QR and approximate top-k agree with XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import DEVICES, assert_close, lower, normal, proto_of, run, xla_run

pytestmark = pytest.mark.parametrize("device", DEVICES)


def modules(function, inputs):
    """The function as StableHLO and as HLO."""
    lowered = lower(function, inputs)
    return [lowered.as_text().encode(), lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()]


@pytest.mark.parametrize(("shape", "axis"), [((6, 3), 1), ((4, 3, 5, 2), 1), ((3, 2, 7), 0)])
def test_batch_norm(shape, axis, device):
    whole, each = f"f32{list(shape)}", f"f32[{shape[axis]}]"
    options = f"epsilon=0.001, feature_index={axis}"
    text = f"""
        HloModule batch_norm
        ENTRY main {{
          x = {whole} parameter(0)
          dy = {whole} parameter(1)
          scale = {each} parameter(2)
          offset = {each} parameter(3)
          mean = {each} parameter(4)
          variance = {each} parameter(5)
          y = {whole} batch-norm-inference(x, scale, offset, mean, variance), {options}
          t = ({whole}, {each}, {each}) batch-norm-training(x, scale, offset), {options}
          g = ({whole}, {each}, {each}) batch-norm-grad(x, scale, mean, variance, dy), {options}
          ROOT all = ({whole}, {whole}, {each}, {each}, {whole}, {each}, {each}) tuple(y, t#0, t#1, t#2, g#0, g#1, g#2)
        }}"""
    vectors = [normal(shape[axis], seed=seed) for seed in range(4)]
    inputs = [normal(*shape), normal(*shape, seed=1), *vectors[:3], vectors[3] ** 2]
    expected = xla_run(proto_of(text), inputs)
    for module in [text.encode(), proto_of(text)]:
        assert_close(run(module, inputs, device), expected)


@pytest.mark.parametrize("shape", [(5, 5), (7, 3), (3, 7), (2, 6, 4), (1, 1)])
@pytest.mark.parametrize(("mode", "dtype"), [("reduced", np.float32), ("complete", np.complex64)])
def test_qr(shape, mode, dtype, device):
    def factors(a):
        return tuple(jnp.linalg.qr(a, mode=mode))

    a = normal(*shape) if dtype == np.float32 else normal(*shape) + 1j * normal(*shape, seed=1)
    stablehlo, hlo = modules(factors, [a])
    assert b"@Qr" in stablehlo
    for module in [stablehlo, hlo]:
        assert_close(run(module, [a], device), xla_run(hlo, [a]))


@pytest.mark.parametrize("top", [lax.approx_max_k, lax.approx_min_k])
@pytest.mark.parametrize(("axis", "aggregate"), [(1, True), (0, True), (1, False)])
def test_approximate_top_k(top, axis, aggregate, device):
    def best(x):
        return top(x, 4, reduction_dimension=axis, aggregate_to_topk=aggregate)

    x = normal(6, 700)
    stablehlo, hlo = modules(best, [x])
    assert b"@ApproxTopK" in stablehlo
    for module in [stablehlo, hlo]:
        assert_close(run(module, [x], device), jax.jit(best)(x), tolerance=0)
