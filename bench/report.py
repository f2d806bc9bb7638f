"""`report` on every call of SQLite beside `uftrace report`, and how it and `explain` scale."""
import json
import os
import subprocess
from typing import Iterator

from harness import need_tool
from support import Bench, Figure, Usage, best_of, sqlite_workload


def record(bench: Bench, name: str, scale: float) -> int:
    """Returns the number of calls."""
    bench("run", "--full-execution", "-o", name, "--", *sqlite_workload(scale))
    return int(bench.report(name)["calls"])


def run(bench: Bench) -> Iterator[Figure]:
    uftrace = need_tool("uftrace")
    calls = record(bench, "whole.fxt", bench.scale)
    few_calls = record(bench, "tenth.fxt", bench.scale / 10)
    bench.command(uftrace, "record", "--no-sched", "-P", ".", *sqlite_workload(bench.scale))
    bench.command("sync", "--file-system", bench.dir)

    def report(name: str) -> Usage:
        return bench.measure(bench.binary, "report", name)

    def first_report() -> Usage:
        with (bench.dir / "whole.fxt").open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return report("whole.fxt")

    def bring_into_cache(pattern: str) -> None:
        subprocess.run(["cat", *bench.dir.glob(pattern)], stdout=subprocess.DEVNULL, check=True)

    # A recording leaves rearview's trace on the disk only, and uftrace's in the page cache too.
    first, = best_of(3, first_report)
    bring_into_cache("*.fxt")
    whole, tenth = best_of(5, lambda: report("whole.fxt"), lambda: report("tenth.fxt"))
    bring_into_cache("uftrace.data/*.dat")
    peer = bench.measure(uftrace, "report")
    assert "sqlite3VdbeExec" in whole.result.stdout and "sqlite3VdbeExec" in peer.result.stdout
    yield Figure(f"Report on {calls / 1e6:.1f} million calls of SQLite, both in the page cache",
                 whole.wall_s, "s", "uftrace report", peer.wall_s, times_faster=40)
    yield Figure("The same from the disk, as after the recording", first.wall_s, "s",
                 "uftrace report, from the page cache", peer.wall_s, times_faster=40)
    yield Figure("Its memory", whole.peak_mb, "MB", "uftrace report", peer.peak_mb, at_most=200)
    small = f"{few_calls / 1e6:.1f} million calls"
    yield Figure("Its time for each call", whole.wall_s / calls * 1e9, "ns", small,
                 tenth.wall_s / few_calls * 1e9, ratio_at_most=1.1)
    yield Figure("Its memory, beside a tenth of the calls", whole.peak_mb, "MB", small,
                 tenth.peak_mb, ratio_at_most=1.25)

    calls = record(bench, "third.fxt", bench.scale / 3)
    words = [bench.binary, "explain", "--json", "--function", "sqlite3_step", "third.fxt"]
    explain, = best_of(3, lambda: bench.measure(*map(str, words)))
    assert json.loads(explain.result.stdout)["causes"]
    yield Figure(f"Explain the slowest step among {calls / 1e6:.1f} million calls", explain.wall_s,
                 "s", at_most=2)
