"""What sampling at 1 kHz costs a program, and how soon after its end the profile is there."""
import time
from dataclasses import dataclass
from typing import Iterator

from harness import need_file, need_tool
from support import Bench, Figure, interleave, sqlite_workload

ROUNDS = 7
# Times the program from inside the profiler, so that start-up and decoding do not count.
STAMPED = 'start=$EPOCHREALTIME; "$@" >/dev/null; echo $start $EPOCHREALTIME >stamps'
PYTHON_WORK = """import json, re
for _ in range({}):
    text = json.dumps([{{"key": i, "name": str(i)}} for i in range(5000)])
    sorted(re.findall("[0-9]+", text)), json.loads(text)"""


@dataclass
class Timing:
    program_s: float
    afterwards_s: float


def timed(bench: Bench, profiler: list[str], program: list[str], then: list[str]) -> Timing:
    bench.command(*profiler, "bash", "-c", STAMPED, "-", *program, env={"LC_ALL": "C"})
    if then:
        bench.command(*then, timeout=1200)
    done = time.time()
    start, end = map(float, (bench.dir / "stamps").read_text().split())
    return Timing(end - start, done - end)


def compare(bench: Bench, name: str, program: list[str]) -> Iterator[Figure]:
    def profile(*options: str) -> Timing:
        return timed(bench, [str(bench.binary), "profile", *options, "--"], program, [])

    perf = str(need_tool("perf"))
    record = [perf, "record", "-N", "-F", "1000", "--call-graph", "dwarf", "-o", "perf.data", "--"]
    plain, with_perf, with_ptrace = interleave(
        ROUNDS, lambda: timed(bench, [], program, []), lambda: profile("--sampler=perf"),
        lambda: profile("--sampler=ptrace"))
    with_inlined, peer = interleave(
        2, lambda: profile("-o", "profile.svg"),
        lambda: timed(bench, record, program, [perf, "report", "-i", "perf.data", "--stdio"]))

    def slowdown(timings: list[Timing]) -> float:
        return 100 * (min(t.program_s for t in timings) / min(t.program_s for t in plain) - 1)

    def afterwards_ms(timings: list[Timing]) -> float:
        return 1000 * min(t.afterwards_s for t in timings)

    yield Figure(f"{name}: slow-down with perf events", slowdown(with_perf), "%", at_most=2)
    yield Figure(f"{name}: slow-down with ptrace", slowdown(with_ptrace), "%", at_most=5)
    for what, timings in ("flat profile", with_perf), ("flame graph with DWARF", with_inlined):
        yield Figure(f"{name}: from its end to the {what}", afterwards_ms(timings), "ms",
                     peer="perf record and report", peer_value=afterwards_ms(peer), times_faster=10)


def run(bench: Bench) -> Iterator[Figure]:
    python = str(need_file("/usr/bin/python3", "python3"))
    yield from compare(bench, "SQLite", sqlite_workload(3 * bench.scale))
    yield from compare(bench, "CPython", [python, "-c", PYTHON_WORK.format(bench.scaled(60))])
