"""Timing commands, and comparing them fairly on a machine whose speed drifts."""
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, TypeVar

from harness import Result, Workspace, need_tool

T = TypeVar("T")


@dataclass(order=True)
class Usage:
    """CPU time and memory cover the command and the children that it waited for."""
    wall_s: float
    cpu_s: float
    peak_mb: float
    result: Result


class Bench(Workspace):
    """A workspace with an empty plan cache. Workloads are to be multiplied by `scale`."""

    def __init__(self, scale: float):
        super().__init__()
        self.scale = scale

    def scaled(self, full_size: int) -> int:
        return max(1, round(full_size * self.scale))

    def measure(self, *words: str | int | Path, **options: Any) -> Usage:
        """Runs any command, as command() does; rearview is `self.binary`."""
        # A direct child would inherit this interpreter's peak memory.
        log = self.dir / "usage.txt"
        timer = need_tool("time"), "--format=%U %S %M", f"--output={log}"
        start = time.perf_counter()
        result = self.command(*timer, *words, timeout=1200, **options)
        wall_s = time.perf_counter() - start
        user_s, system_s, peak_kb = map(float, log.read_text().split()[-3:])
        return Usage(wall_s, user_s + system_s, peak_kb / 1024, result)


def interleave(rounds: int, *contenders: Callable[[], T]) -> list[list[T]]:
    """Calls the contenders in turn, again and again. Returns each one's results."""
    table = [[contender() for contender in contenders] for _ in range(rounds)]
    return [list(column) for column in zip(*table)]


Score = TypeVar("Score", float, Usage)


def best_of(rounds: int, *contenders: Callable[[], Score]) -> list[Score]:
    """Each contender's lowest number, or shortest Usage, over interleaved rounds."""
    return [min(results) for results in interleave(rounds, *contenders)]
