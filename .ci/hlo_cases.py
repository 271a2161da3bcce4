#!/usr/bin/env python3
"""Checks the HLO readers and writers on the conformance cases. All checks but `identity` need JAX.

identity   what the command prints, as text and as proto, reads back as the same module
xla        XLA runs the proto that the command writes, with the expected results
optimized  the module, after XLA's CPU compiler, runs here with the expected results
"""

import argparse
import importlib
import json
import random
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
CONFORMANCE = ROOT.parent / "shared/conformance"
sys.path += [str(CONFORMANCE), str(ROOT / "tests/jax")]
check = importlib.import_module("check")


def emit(module: Path, to: str, options: argparse.Namespace) -> bytes:
    done = subprocess.run([options.bin, "inspect", module, "--emit", to], capture_output=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode(errors="replace"))
    return done.stdout


def identity(case: Path, scratch: Path, options: argparse.Namespace) -> str | None:
    for source in [case / "module.hlo", case / "module.pb"]:
        written = {to: emit(source, to, options) for to in ["hlo", "pb"]}
        for to, module in written.items():
            (scratch / to).write_bytes(module)
            if emit(scratch / to, "hlo", options) != written["hlo"]:
                return f"{source.name} changes when it is written as {to} and read again"
    return None


def xla(case: Path, scratch: Path, options: argparse.Namespace) -> str | None:
    support, bfloat16 = importlib.import_module("support"), importlib.import_module("ml_dtypes").bfloat16
    with np.load(case / "inputs.npz") as given, np.load(case / "expected.npz") as expected:
        inputs = [given[f"arr_{i}"] for i in range(len(given.files))]
        inputs = [array.view(bfloat16) if array.dtype.kind == "V" else array for array in inputs]
        outputs = support.xla_run(emit(case / "module.hlo", "pb", options), inputs)
        limits = json.loads((case / "case.json").read_text())["outputs"]
        for i, (got, limit) in enumerate(zip(outputs, limits, strict=True)):
            got = got.view("V2") if got.dtype == bfloat16 else got
            if why := check.mismatch(got, expected[f"arr_{i}"], limit["rtol"], limit["atol"]):
                return f"output {i} {why}"
    return None


def optimized(case: Path, scratch: Path, options: argparse.Namespace) -> str | None:
    support = importlib.import_module("support")
    for name in ["case.json", "inputs.npz", "expected.npz"]:
        (scratch / name).symlink_to(case / name)
    proto = support.xla_optimize((case / "module.pb").read_bytes())
    for suffix, module in [("pb", proto), ("hlo", support.text_of(proto))]:
        (scratch / f"module.{suffix}").write_bytes(module)
        why = check.failure(scratch, argparse.Namespace(**vars(options), format=suffix))
        if why and re.search(r'the custom call "(lapack_|blas_|__onednn|__xla_cpu)', why):
            print(f"{case.name}: left out, since XLA calls a CPU library", flush=True)
            return None
        if why:
            return f"as {suffix}: {why}"
    return None


CHECKS = {"identity": identity, "xla": xla, "optimized": optimized}


def failure(case: Path, options: argparse.Namespace) -> str | None:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return CHECKS[options.check](case, Path(scratch), options)
        except RuntimeError as error:
            return " ".join(str(error).split())[:300]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("--bin", default="target/release/vulkhlo")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--match", default="", help="regular expression on SUITE/NAME")
    parser.add_argument("--sample", type=int, help="check a fixed random subset of this size")
    parser.add_argument("--timeout", type=int, default=60, help="seconds for one run")
    options = parser.parse_args()

    root = check.unpack(CONFORMANCE / "cases.tar.xz")
    names = sorted(module.parent.relative_to(root).as_posix() for module in root.glob("*/*/module.hlo"))
    names = [name for name in names if re.search(options.match, name)]
    if options.check != "identity":
        names = [name for name in names if not name.startswith("ranks/")]
    if options.sample:
        names = sorted(random.Random(0).sample(names, min(options.sample, len(names))))
    with ThreadPoolExecutor(2) as pool:
        failures = pool.map(lambda name: failure(root / name, options), names)
        failed = [f"{name}: {why}" for name, why in zip(names, failures, strict=True) if why]
    print(*failed, f"{options.check}: {len(names) - len(failed)} passed, {len(failed)} failed", sep="\n")
    return 1 if failed or not names else 0


if __name__ == "__main__":
    sys.exit(main())
