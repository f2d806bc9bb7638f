"""What the benchmarks share, beyond the tests' harness."""
from harness.programs import sqlite_program

from .figure import TABLE_HEADING, Figure
from .measure import Bench, Usage, best_of, interleave
from .workloads import sqlite_workload

__all__ = [
    "Bench", "Figure", "TABLE_HEADING", "Usage", "best_of", "interleave", "sqlite_program",
    "sqlite_workload",
]
