"""What tracing adds to one call, beside two readings of the TSC and beside `uftrace record`."""
import shutil
from pathlib import Path
from typing import Iterator

from harness import compile_program, need_tool
from support import Bench, Figure, best_of, interleave, sqlite_program

LOOP_CALLS = 100_000
LOOP_ROUNDS = 15  # Of which the first five fill the default ring.
SQLITE_ROWS = 2000
SQLITE_ROUNDS = 12


def column(output: str, index: int) -> list[float]:
    return [float(line.split()[index]) for line in output.splitlines()]


def loop_figures(bench: Bench) -> tuple[float, list[Figure]]:
    command = [str(compile_program("call_loop.c")), str(LOOP_CALLS), str(LOOP_ROUNDS)]

    def under(*prefix: str | Path) -> str:
        shutil.rmtree(bench.dir / "uftrace.data", ignore_errors=True)
        return bench.command(*prefix, *command).stdout

    plain, ours, theirs = interleave(3, under, lambda: under(bench.binary, "run", "--"),
                                     lambda: under(need_tool("uftrace"), "record", "-P", "."))
    calls = {row["name"]: row["calls"] for row in bench.report()["functions"]}
    assert calls["work"] > LOOP_CALLS
    bare = min(column("".join(plain), 0))
    clocks = min(column("".join(plain + ours), 1))
    added = min(column("".join(ours), 0)) - bare
    first_lap = min(column(output, 0)[0] for output in ours) - bare
    what = "Added to a call in a loop"
    return clocks, [
        Figure(f"{what}, warm ring", added, "ns", "two rdtsc", clocks, ratio_at_most=1.25),
        Figure(f"{what}, first lap of the ring", first_lap, "ns", "two rdtsc", clocks),
        Figure(what, added, "ns", "uftrace record", min(column("".join(theirs), 0)) - bare,
               times_faster=7),
    ]


def sqlite_figure(bench: Bench, clocks: float) -> Figure:
    program = sqlite_program()

    def count_calls(rounds: int) -> int:
        bench("run", "--full-execution", "--", program, SQLITE_ROWS, rounds)
        return sum(row["calls"] for row in bench.report()["functions"])

    def best_round(*prefix: str | Path) -> float:
        return min(column(bench.command(*prefix, program, SQLITE_ROWS, SQLITE_ROUNDS).stdout, 1))

    calls = count_calls(2) - count_calls(1)
    bare, traced = best_of(4, best_round, lambda: best_round(bench.binary, "run", "--"))
    return Figure("Added to a call of SQLite, default ring", (traced - bare) / calls, "ns",
                  "two rdtsc", clocks, ratio_at_most=1.15)


def run(bench: Bench) -> Iterator[Figure]:
    clocks, figures = loop_figures(bench)
    yield from figures
    yield sqlite_figure(bench, clocks)
