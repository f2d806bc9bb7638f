"""Programs that several benchmarks run."""
from pathlib import Path

from harness import compile_program, need_file

SQLITE_ROWS = 55_000  # About 32 million calls, as callgrind counts them.


def sqlite_program() -> Path:
    """Takes a number of rows, and optionally of rounds; see tests/programs/sqlite_workload.c."""
    library = need_file("/usr/lib/x86_64-linux-gnu/libsqlite3.a", "libsqlite3-dev")
    return compile_program("sqlite_workload.c", flags=f"-O2 {library} -lm -ldl")


def sqlite_workload(scale: float) -> list[str]:
    """The command that makes about 32 million calls times `scale`."""
    return [str(sqlite_program()), str(max(1, round(SQLITE_ROWS * scale)))]
