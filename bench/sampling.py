"""What sampling at 1 kHz costs a program, and how soon after its end the profile is there.

A shared machine's speed changes within a second, so whole runs cannot show a few percent. Instead,
copies of a program, sampled and not, take turns on one CPU and time their own rounds of about 5 ms.
A second copy that is not sampled shows what the method resolves, and `perf record` without stacks
what the timer's interrupts cost by themselves.
"""
import os
import random
import statistics
import subprocess
import time
from contextlib import ExitStack
from typing import Iterator

from harness import need_file, need_tool
from support import Bench, Figure, best_of, sqlite_program, sqlite_workload

LAUNCHES = 45  # A process is lucky or not in where its memory lies, by more than a percent.
TURNS = 60
SAMPLERS = "perf", "ptrace"
STAMPED = '"$@" >/dev/null; echo $EPOCHREALTIME >ended'
PYTHON_WORK = """import json, re, sys, time
def work(size):
    text = json.dumps([{"key": i, "name": str(i)} for i in range(size)])
    sorted(re.findall("[0-9]+", text)), json.loads(text)
for _ in range(int(sys.argv[1])):
    work(5000)
while sys.stdin.buffer.read(1):
    start = time.perf_counter_ns()
    work(1000)
    print(time.perf_counter_ns() - start, flush=True)"""


def take_turns(bench: Bench, program: list[str]) -> dict[str, int]:
    """The nanoseconds that each copy took. `program` does a round for each byte of input."""
    pinned = [str(need_tool("taskset")), "-c", str(max(os.sched_getaffinity(0))), *program]
    profilers: dict[str, list[str]] = {
        "untraced": [], "control": [],
        "timer": [str(need_tool("perf")), "record", "-NB", "--no-bpf-event", "-F1000",
                  "-otimer.data", "--"],
        **{sampler: [str(bench.binary), "profile", "--sampler", sampler, "-o", sampler, "--"]
           for sampler in SAMPLERS}}
    totals = dict.fromkeys(profilers, 0)
    with ExitStack() as stack:
        copies = []
        for name, profiler in profilers.items():
            copies.append((name, stack.enter_context(subprocess.Popen(
                profiler + pinned, cwd=bench.dir, env=bench.env, bufsize=0,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))))
        for turn in range(TURNS + 1):  # The first one waits for the copies to start.
            random.shuffle(copies)
            for name, copy in copies:
                assert copy.stdin and copy.stdout
                copy.stdin.write(b".")
                round_ns = int(copy.stdout.readline().split()[-1])
                totals[name] += round_ns if turn else 0
    for sampler in SAMPLERS:
        samples = sum(int(line[:10]) for line in (bench.dir / sampler).read_text().splitlines())
        assert samples > 0.7 * totals[sampler] / 1e6, f"{sampler} took only {samples} samples"
    return totals


def slowdowns(bench: Bench, name: str, program: list[str]) -> Iterator[Figure]:
    launches = [take_turns(bench, program) for _ in range(bench.scaled(LAUNCHES))]

    def percent(copy: str) -> float:
        return 100 * (statistics.median(ns[copy] / ns["untraced"] for ns in launches) - 1)

    yield Figure(f"{name}: slow-down with no sampler, the method's error", percent("control"), "%")
    yield Figure(f"{name}: slow-down with perf events", percent("perf"), "%",
                 "perf record without stacks", percent("timer"), at_most=2)
    yield Figure(f"{name}: slow-down with ptrace", percent("ptrace"), "%", at_most=5)


def afterwards_ms(bench: Bench, profiler: list[str], program: list[str], *then: str) -> float:
    bench.command(*profiler, "--", "bash", "-c", STAMPED, "-", *program, env={"LC_ALL": "C"})
    if then:
        bench.command(*then, timeout=1200)
    return 1000 * (time.time() - float((bench.dir / "ended").read_text()))


def endings(bench: Bench, name: str, program: list[str]) -> Iterator[Figure]:
    perf, profile = str(need_tool("perf")), [str(bench.binary), "profile"]
    record = [perf, "record", "-N", "-F", "1000", "--call-graph", "dwarf", "-o", "perf.data"]
    flat_ms, graph_ms, peer_ms = best_of(
        2, lambda: afterwards_ms(bench, profile, program),
        lambda: afterwards_ms(bench, [*profile, "-o", "profile.svg"], program),
        lambda: afterwards_ms(bench, record, program, perf, "report", "-i", "perf.data", "--stdio"))
    for what, ms in ("flat profile", flat_ms), ("flame graph with DWARF", graph_ms):
        yield Figure(f"{name}: from its end to the {what}", ms, "ms",
                     peer="perf record and report", peer_value=peer_ms, times_faster=10)


def run(bench: Bench) -> Iterator[Figure]:
    python = [str(need_file("/usr/bin/python3", "python3")), "-c", PYTHON_WORK]
    yield from slowdowns(bench, "SQLite", [str(sqlite_program()), "700", "asked"])
    yield from endings(bench, "SQLite", sqlite_workload(3 * bench.scale))
    yield from slowdowns(bench, "CPython", [*python, "0"])
    yield from endings(bench, "CPython", [*python, str(bench.scaled(60))])
