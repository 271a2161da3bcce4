"""Runs a module with the `vulkhlo` command, and with the XLA inside jaxlib."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import backend
from jaxlib import _hlo, _jax

ROOT = Path(__file__).resolve().parents[2]
COMMAND = os.environ.get("VULKHLO_BIN", str(ROOT / "target/release/vulkhlo"))
DEVICES = ["interpreter", "vulkan"]


def vulkhlo(*arguments: str | Path) -> bytes:
    """The command's standard output. A failure raises its message."""
    done = subprocess.run([COMMAND, *arguments], capture_output=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode(errors="replace"))
    return done.stdout


def convert(module: bytes, to: str) -> bytes:
    """The module as `vulkhlo inspect --emit` writes it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module").write_bytes(module)
        return vulkhlo("inspect", Path(folder, "module"), "--emit", to)


def run(module: bytes, inputs: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
    """The outputs of `vulkhlo run`."""
    with tempfile.TemporaryDirectory() as folder:
        source, given, taken = (Path(folder, name) for name in ["module", "in.npz", "out.npz"])
        source.write_bytes(module)
        np.savez(given, *inputs)
        vulkhlo("run", source, "--inputs", given, "--output", taken, "--device", device)
        with np.load(taken) as outputs:
            return [outputs[f"arr_{i}"] for i in range(len(outputs.files))]


def lower(function: Callable[..., Any], inputs: Sequence[np.ndarray], platform: str = "vulkan") -> Any:
    return jax.jit(function, keep_unused=True).trace(*inputs).lower(lowering_platforms=(platform,))


def proto_of(text: str) -> bytes:
    """HLO text, as XLA parses and serializes it."""
    return _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()


def text_of(proto: bytes) -> bytes:
    """A serialized module, as XLA prints it with its constants in full."""
    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    return _hlo.HloModule.from_serialized_hlo_module_proto(proto).to_string(options).encode()


def xla_compile(proto: bytes) -> Any:
    """XLA's CPU executable of a serialized `HloModuleProto`."""
    client = backend.get_backend("cpu")
    program = _jax.mlir.xla_computation_to_mlir_module(_hlo.XlaComputation(proto))
    return client.compile_and_load(program, client.devices()[:1])


def xla_run(proto: bytes, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    device = backend.get_backend("cpu").devices()[0]
    with jax.enable_x64():
        outputs = xla_compile(proto).execute([jax.device_put(array, device) for array in inputs])
        return [np.asarray(output) for output in outputs]


def xla_optimize(proto: bytes) -> bytes:
    """The module after XLA's CPU compiler: fused, laid out and scheduled."""
    return xla_compile(proto).hlo_modules()[0].as_serialized_hlo_module_proto()


def assert_close(got: Sequence[np.ndarray], want: Sequence[Any], tolerance: float = 1e-5) -> None:
    """Integers must be equal, and floats near each other relative to the largest."""
    for actual, expected in zip(got, map(np.asarray, want), strict=True):
        if np.issubdtype(expected.dtype, np.inexact):
            scale = np.abs(expected).max(initial=0)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)
