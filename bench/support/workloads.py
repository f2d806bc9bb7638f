"""Programs that several benchmarks run."""
from harness.programs import sqlite_program

SQLITE_ROWS = 55_000  # About 32 million calls, as callgrind counts them.


def sqlite_workload(scale: float) -> list[str]:
    """The command that makes about 32 million calls times `scale`."""
    return [str(sqlite_program()), str(max(1, round(SQLITE_ROWS * scale)))]
