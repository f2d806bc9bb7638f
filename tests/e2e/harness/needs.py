"""Where things are. Each function skips the test, with the reason, if its thing is absent."""
import os
import shutil
import subprocess
from pathlib import Path
from unittest import SkipTest

ROOT = Path(__file__).resolve().parents[3]
SHARED = ROOT.parent / "shared"
BINARY = Path(os.environ.get("REARVIEW", ROOT / "build" / "rearview")).resolve()
# Asks for the full length of the tests that everyday runs cut short.
THOROUGH = bool(os.environ.get("REARVIEW_THOROUGH"))


def need_tool(name: str) -> Path:
    found = shutil.which(name) or shutil.which(name, path=f"/usr/sbin:{ROOT}/build/tools")
    if not found:
        raise SkipTest(f"{name} is not installed")
    return Path(found)


def need_file(path: str | Path, provider: str) -> Path:
    if not Path(path).exists():
        raise SkipTest(f"{path} is missing; it comes with {provider}")
    return Path(path)


def need_root(purpose: str) -> None:
    if os.geteuid() != 0:
        raise SkipTest(f"needs root for {purpose}")


def need_namespaces(*options: str) -> list[str]:
    """The words that start a command with mounts of its own, and these options of `unshare`."""
    need_root("new namespaces")
    words = [str(need_tool("unshare")), "--mount", *options]
    trial = subprocess.run([*words, "true"], capture_output=True, text=True)
    if trial.returncode:
        raise SkipTest(f"cannot make namespaces: {trial.stderr.strip()}")
    return words


def shared_data(name: str) -> Path:
    return need_file(SHARED / "data" / name, "the public test data beside the checkout")
