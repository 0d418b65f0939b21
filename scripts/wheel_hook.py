"""Puts the paddock program, and the licences of what it bundles, in a wheel."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The program is static, so it needs no C library. Go sets the oldest macOS.
TAGS = {
    "linux-amd64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux-arm64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin-amd64": "macosx_12_0_x86_64",
    "darwin-arm64": "macosx_12_0_arm64",
}


class ProgramHook(BuildHookInterface):  # type: ignore[type-arg]  # their number differs between releases
    scratch: str | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return  # "make build" links to the checkout's own program
        if not (built := os.environ.get("PADDOCK_BUILT")):
            built = self.scratch = tempfile.mkdtemp(prefix="paddock-wheel-")
            if subprocess.run([Path(self.root, "scripts/build-program"), built]).returncode != 0:
                shutil.rmtree(built)
                raise SystemExit("building paddock failed; see above, or install a wheel instead")
        platform = Path(built, "platform").read_text().strip()
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{TAGS[platform]}"
        build_data["shared_scripts"][f"{built}/paddock"] = "paddock"
        build_data["extra_metadata"][f"{built}/THIRD-PARTY-LICENSES"] = "THIRD-PARTY-LICENSES"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.scratch:
            shutil.rmtree(self.scratch)
