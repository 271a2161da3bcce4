"""Puts the PJRT library and the `vulkhlo` command into the wheel."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = {"win32": "vulkhlo_pjrt.dll", "darwin": "libvulkhlo_pjrt.dylib"}.get(sys.platform, "libvulkhlo_pjrt.so")
COMMAND = "vulkhlo.exe" if sys.platform == "win32" else "vulkhlo"


class CargoHook(BuildHookInterface):
    """Builds both with Cargo, unless `VULKHLO_PREBUILT` names a folder that has them."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("vulkhlo cannot be installed as editable: leave out `-e`")
        folder = Path(os.environ.get("VULKHLO_PREBUILT") or self.build())
        build_data["force_include"][str(folder / LIBRARY)] = f"vulkhlo/{LIBRARY}"
        build_data["shared_scripts"][str(folder / COMMAND)] = COMMAND
        # Nothing links to Python, so one wheel serves all its versions.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["pure_python"] = False

    def build(self) -> Path:
        cargo = shutil.which(os.environ.get("CARGO", "cargo"))
        if cargo is None:
            raise RuntimeError("building vulkhlo needs Rust 1.93 or later, but `cargo` is not on the PATH")
        target = Path(self.root, os.environ.get("CARGO_TARGET_DIR", "target"))
        packages = ["--package", "vulkhlo", "--package", "vulkhlo-pjrt"]
        subprocess.run([cargo, "build", "--release", *packages, "--target-dir", target], cwd=self.root, check=True)
        return target / "release"
