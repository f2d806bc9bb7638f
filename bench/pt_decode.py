"""From an Intel PT perf.data to a finished trace, beside the `perf script` that magic-trace runs.

One SQLite query is single-stepped and encoded, and its packets are repeated with later times.
"""
import os
import subprocess
from typing import Iterator

from harness import compile_program, need_tool
from pt import Recording, Steps, simulate, single_step
from pt.steps import Branch
from support import Bench, Figure, best_of

# magic-trace 1.0.1 parses this command's output afterwards, which is not counted here.
SCRIPT = "script -i perf.data --ns --itrace=be -F pid,tid,time,flags,ip,addr,sym,symoff".split()


def _repeated_query(calls: int) -> tuple[Recording, int]:
    program = compile_program("pt_queries.c", flags="-O2 -lsqlite3")
    log = single_step(program, start="rounds").log
    branches = [entry for entry in log if isinstance(entry, Branch)]
    syscalls = [i for i, branch in enumerate(branches) if branch.kind == "syscall"]
    query = branches[syscalls[0] + 1:syscalls[-2] + 1]
    recording = simulate(Steps(program, [*(e for e in log if not isinstance(e, Branch)), *query]))
    each = sum(branch.kind in ("call", "icall") for branch in query)
    rounds = -(-calls // each)
    recording.repeat(rounds)
    return recording, rounds * each


def run(bench: Bench) -> Iterator[Figure]:
    perf = need_tool("perf")
    recording, calls = _repeated_query(bench.scaled(1_000_000))
    megabytes = recording.write(bench.dir / "perf.data").stat().st_size / 1e6

    def ours() -> float:
        (bench.dir / "trace.fxt").unlink(missing_ok=True)
        usage = bench.measure(bench.binary, "decode", "perf.data")
        assert "warning" not in usage.result.stderr
        return usage.wall_s

    (rearview_s,) = best_of(5, ours)
    assert sum(row["calls"] for row in bench.report()["functions"]) >= calls
    peer = bench.measure(perf, *SCRIPT, stdout=subprocess.DEVNULL, env={"HOME": str(bench.dir)})
    yield Figure(f"Intel PT, {megabytes:.1f} MB and {calls / 1e6:.1f} million calls, "
                 f"from perf.data to finished trace on {os.cpu_count()} CPUs", rearview_s, "s",
                 "perf script, text only", peer.wall_s, times_faster=50)
