"""Builds test programs on demand, and keeps them until their sources or flags change."""
import hashlib
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from .needs import ROOT, need_file, need_tool

SOURCES = ROOT / "tests" / "programs"
CACHE = ROOT / "build" / "programs"
INCLUDES = [SOURCES, ROOT / "include"]
COMPILERS = {".c": "gcc", ".S": "gcc", ".cc": "g++", ".cpp": "g++", ".rs": "rustc", ".go": "go"}


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    flags: str

    def __str__(self) -> str:
        return self.compiler + self.flags.replace(" ", "")

    def compile(self, *sources: str | Path, flags: str = "", name: str | None = None) -> Path:
        return compile_program(*sources, cc=self.compiler, flags=f"{self.flags} {flags}", name=name)


C_MATRIX = [
    Toolchain("gcc", "-O0"),
    Toolchain("gcc", "-O2"),
    Toolchain("gcc", "-O3 -flto -fcf-protection=full"),
    Toolchain("gcc", "-Os -no-pie -fno-pie"),
    Toolchain("gcc", "-O2 -static"),
    Toolchain("clang", "-O1 -fcf-protection=full"),
    Toolchain("clang", "-O3 -flto -fuse-ld=lld"),
]
CXX_MATRIX = [Toolchain({"gcc": "g++", "clang": "clang++"}[t.compiler], t.flags) for t in C_MATRIX]


def _with_headers(source: Path, seen: dict[Path, bytes]) -> None:
    seen[source] = source.read_bytes()
    for name in re.findall(rb'#include ["<](.+?)[">]', seen[source]):
        for folder in [source.parent, *INCLUDES]:
            header = folder / name.decode()
            if header.exists() and header not in seen:
                _with_headers(header, seen)


def _command(tool: Path, sources: Sequence[Path], flags: list[str], output: Path) -> list[str]:
    files = [str(path) for path in sources]
    if tool.name == "go":
        return [str(tool), "build", *flags, "-o", str(output), *files]
    if tool.name == "rustc":
        return [str(tool), "--edition=2021", "-g", *flags, "-o", str(output), *files]
    includes = [f"-I{folder}" for folder in INCLUDES]
    common = ["-g", "-D_GNU_SOURCE", "-pthread", *includes]
    return [str(tool), *common, "-o", str(output), *files, *flags]


def compile_program(*sources: str | Path, cc: str | None = None, flags: str | None = None,
                    name: str | None = None) -> Path:
    """Returns the built file, which is shared: copy it before changing it.

    A relative source is in tests/programs. The compiler follows from the first one's suffix, and
    optimises unless `flags` are given. The file is called `name`, or after the first source.
    """
    paths = [SOURCES / source for source in sources]
    tool = need_tool(cc or COMPILERS[paths[0].suffix])
    words = ({"go": "", "rustc": "-O"}.get(tool.name, "-O2") if flags is None else flags).split()
    texts: dict[Path, bytes] = {}
    for path in paths:
        _with_headers(path, texts)
    key = hashlib.sha256(repr((tool, tool.stat().st_mtime, words, texts)).encode())
    output = CACHE / key.hexdigest()[:16] / (name or paths[0].stem)
    if not output.exists():
        draft = output.parent / str(os.getpid()) / output.name
        draft.parent.mkdir(parents=True, exist_ok=True)
        command = _command(tool, paths, words, draft)
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, f"{' '.join(command)}\n{done.stderr}"
        draft.replace(output)
    return output


def sqlite_program() -> Path:
    """Takes a number of rows, and optionally of rounds; see tests/programs/sqlite_workload.c."""
    library = need_file("/usr/lib/x86_64-linux-gnu/libsqlite3.a", "libsqlite3-dev")
    return compile_program("sqlite_workload.c", flags=f"-O2 {library} -lm -ldl")
