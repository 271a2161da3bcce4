"""Measures what the installed plugin adds to a small eager op, to a compiled program, and to memory over time."""

import functools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

STEPS = 10_000


def times(function: Callable[[], Any], seconds: float = 1) -> list[float]:
    """The seconds that each call takes until its result is ready."""
    jax.block_until_ready(function())
    found: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        function().block_until_ready()
        found.append(time.perf_counter() - start)
    return found


def eager_op() -> None:
    arrays = (jax.device_put(np.ones(16, np.float32), jax.devices(platform)[0]) for platform in ["cpu", "vulkan"])
    cpu, vulkan = (1e6 * statistics.median(times(functools.partial(jnp.add, x, x))) for x in arrays)
    print(f"Adding 16 floats: {vulkan:.0f} µs, and {cpu:.0f} µs on the CPU back end")


def compiled_program(name: str, function: Callable[..., Any], *shapes: tuple[int, ...]) -> None:
    arrays = [np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32) for shape in shapes]
    jitted, on_device = jax.jit(function), jax.device_put(arrays, jax.devices("vulkan")[0])
    in_jax, in_command = [], []
    with tempfile.TemporaryDirectory() as folder:
        module, inputs = Path(folder, "module.mlir"), Path(folder, "inputs.npz")
        module.write_text(jitted.lower(*on_device).as_text())
        np.savez(inputs, *arrays)
        command = ["vulkhlo", "bench", str(module), "--inputs", str(inputs), "--device", "vulkan", "--json"]
        for _ in range(3):
            in_jax.append(1e3 * min(times(lambda: jitted(*on_device))))
            in_command.append(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["min_ms"])
    ours, theirs = min(in_jax), min(in_command)
    print(f"{name}: {ours:.2f} ms, and {theirs:.2f} ms under `vulkhlo bench`: {ours / theirs - 1:+.0%}")


def gradient(first: Any, second: Any, x: Any) -> Any:
    return jax.grad(lambda first: jnp.square(jax.nn.relu(x @ first) @ second).mean())(first)


def resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmRSS:")[1].split()[0])


def many_steps() -> None:
    device = jax.devices("vulkan")[0]
    step = jax.jit(lambda first, second, x: first - 0.01 * gradient(first, second, x))
    first, second = jax.device_put([np.eye(32, dtype=np.float32)] * 2, device)
    for index in range(STEPS):
        first = step(first, second, np.full((8, 32), index % 7, np.float32))
        if index + 1 in (STEPS // 10, STEPS):
            first.block_until_ready()
            in_use = device.memory_stats()["bytes_in_use"]
            print(f"After {index + 1} steps: {resident_bytes() / 1e6:.1f} MB resident, {in_use} bytes on the device")


if __name__ == "__main__":
    print("On", jax.devices("vulkan")[0].device_kind)
    eager_op()
    compiled_program("matmul", jnp.matmul, (1024, 1024), (1024, 1024))
    compiled_program("softmax", jax.nn.softmax, (1024, 1024))
    compiled_program("gradient", gradient, (784, 512), (512, 10), (128, 784))
    many_steps()
