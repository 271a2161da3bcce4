#!/usr/bin/env python3
"""Compiles modules with Mesa's Radeon compiler, which needs no GPU, and fails if a kernel spills registers.

Without modules it takes the whole programs among the conformance cases.
"""

import argparse
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

CONFORMANCE = Path(__file__).resolve().parents[2] / "shared/conformance"
SPILLS = re.compile(r"(?:Spilled [SV]GPRs|Scratch size): (\d+)")


def whole_programs() -> list[Path]:
    sys.path.append(str(CONFORMANCE))
    cases: Path = importlib.import_module("check").unpack(CONFORMANCE / "cases.tar.xz")
    return sorted(cases.glob("programs/*/module.hlo"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", type=Path)
    parser.add_argument("--bin", default="target/release/vulkhlo")
    parser.add_argument("--driver", default="/usr/share/vulkan/icd.d/radeon_icd.x86_64.json")
    options = parser.parse_args()
    radeon = {"RADV_FORCE_FAMILY": "navi21", "VK_DRIVER_FILES": options.driver, "VK_ICD_FILENAMES": options.driver}

    kernels, faults = 0, 0
    for module in options.modules or whole_programs():
        command = [options.bin, "inspect", module, "--device", "vulkan", "--kernels"]
        listed = subprocess.run(command, env=os.environ | radeon, stdout=subprocess.PIPE, text=True, check=True)
        for line in listed.stdout.splitlines():
            kernels += 1
            # A kernel of which the driver says nothing is a fault too.
            if set(SPILLS.findall(line)) != {"0"}:
                faults += 1
                print(f"{module}: {line}")
    print(f"{kernels} kernels, {faults} with spills")
    return 1 if faults or not kernels else 0


if __name__ == "__main__":
    sys.exit(main())
