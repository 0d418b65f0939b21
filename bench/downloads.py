"""Downloads what two kinds of sample need into .cache/samples: a Python project, and Claude Code.

Run it outside the lab, which reaches no registry. It exits 1 if something cannot be installed.
"""

import platform
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

CACHE = Path(__file__).resolve().parents[1] / ".cache/samples"

PROJECT_VERSION = "10.5.0"
PROJECT = CACHE / f"more-itertools-{PROJECT_VERSION}.tar.gz"

CLAUDE_VERSION = "2.1.358"
CLAUDE_PLATFORM = "linux-arm64" if platform.machine() == "aarch64" else "linux-x64"
# With CACHE as XDG_CACHE_HOME, inspect-swe finds the program here and downloads nothing.
CLAUDE = CACHE / f"inspect_swe/claude-code-downloads/claude-{CLAUDE_VERSION}-{CLAUDE_PLATFORM}"
PACKAGES = CACHE / "python"


def pip(command: str, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", command, "--quiet", "--no-deps", *arguments], check=True)


def download_project() -> None:
    pip("download", "--dest", CACHE, "--no-binary", "more-itertools", f"more-itertools=={PROJECT_VERSION}")


def download_claude() -> None:
    # Inspect already brings their other dependencies.
    pip("install", "--upgrade", "--target", PACKAGES, "inspect-swe==0.2.72", "anthropic", "nest-asyncio")
    CLAUDE.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        package = f"@anthropic-ai/claude-code-{CLAUDE_PLATFORM}@{CLAUDE_VERSION}"
        name = subprocess.check_output(["npm", "pack", "--silent", package], cwd=folder, text=True).strip()
        with tarfile.open(Path(folder, name)) as archive:
            program = archive.extractfile("package/claude")
            assert program, f"{package} has no program"
            unpacked = Path(folder, "claude")
            unpacked.write_bytes(program.read())
        unpacked.rename(CLAUDE)


def main() -> int:
    status = 0
    for path, download in ((PROJECT, download_project), (CLAUDE, download_claude)):
        if path.exists():
            continue
        try:
            download()
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"{path.name} cannot be installed, so its sample will be left out: {error}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
