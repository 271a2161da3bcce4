#!/usr/bin/env python3
"""Compiles the GPU workloads for each built-in target, and checks their plans and their SPIR-V.

Every large matmul of narrow types must be on the matrices that the target has, and a kernel that moves over 4 MB must
have a workgroup for each core.
"""

import argparse
import os
import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parents[2] / "shared/gpu/workloads.py"
# Each with its cores, and the types of its matrices.
TARGETS = {
    "nvidia": (128, {"f16", "bf16", "s8"}),
    "amd": (96, {"f16", "s8"}),
    "intel": (20, {"f16", "bf16", "s8"}),
    "apple": (40, set[str]()),
    "android": (8, set[str]()),
}
DISPATCH = re.compile(
    r"^ *(k\d+) (.*?): .*\n(?: *ops: .*\n)? *grid: (.*) workgroups.*\n *work: (.*) operations, (.*) bytes", re.M
)


def faults_of(listing: str, cores: int, matrices: set[str]) -> Iterator[str]:
    """`listing` is what `inspect --emit shaders` prints."""
    slots = dict(re.findall(r"^(k\d+):\n((?:  slot.*\n)*)", listing, re.M))
    dispatches = DISPATCH.findall(listing)
    if not dispatches or len(dispatches) != listing.count("grid: "):
        yield "the plan cannot be read"
    for kernel, label, workgroups, operations, moved in dispatches:
        narrow = matrices & set(re.findall(r": (\w+) read", slots[kernel])[:2])
        if label in ("matmul", "convolution") and int(operations) > 1e9 and narrow:
            yield f"{kernel} {label} is not on matrices"
        # A size that follows a loop's counter is an expression.
        if workgroups.isdigit() and moved.isdigit() and int(moved) > 4e6 and int(workgroups) < cores:
            yield f"{kernel} {label} moves {moved} bytes in {workgroups} workgroups"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", default="target/release/vulkhlo")
    parser.add_argument("--match", default="", help="regular expression on the workload's name")
    parser.add_argument("--spirv-val", default="spirv-val", help="a version that knows bfloat16")
    options = parser.parse_args()
    os.environ |= {"JAX_PLATFORMS": "cpu", "SHAPES_ONLY": "1"}
    source, faults = runpy.run_path(str(WORKLOADS)), list[str]()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:

        def check(module: Path, target: str) -> list[str]:
            command = [options.bin, "inspect", module, "--target", target, "--emit", "shaders"]
            listing = subprocess.check_output(command, env=os.environ | {"VULKHLO_DUMP_SPIRV": folder}, text=True)
            return sorted({f"{module.stem} on {target}: {fault}" for fault in faults_of(listing, *TARGETS[target])})

        def validate(kernel: Path) -> list[str]:
            version = "vulkan1.3" if b"SPV_NV_cooperative_matrix2" in kernel.read_bytes() else "vulkan1.1"
            done = subprocess.run([options.spirv_val, "--target-env", version, kernel], check=False)
            return [f"{kernel.name} is not valid"] * (done.returncode != 0)

        checks = []
        for name, make in source["WORKLOADS"].items():
            if re.search(options.match, name):
                (function, arguments), module = make(), Path(folder, f"{name}.mlir")
                traced = source["jax"].jit(function).trace(*arguments)
                module.write_text(traced.lower(lowering_platforms=("vulkan",)).as_text())
                checks += [pool.submit(check, module, target) for target in TARGETS]
        faults += [fault for done in checks for fault in done.result()]
        kernels = sorted(Path(folder).glob("*.spv"))
        faults += [fault for found in pool.map(validate, kernels) for fault in found]
    print(*faults, f"{len(checks)} plans and {len(kernels)} kernels, {len(faults)} faults", sep="\n")
    return 1 if faults or not kernels else 0


if __name__ == "__main__":
    sys.exit(main())
