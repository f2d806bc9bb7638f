"""`rearview sched` and its analysis under `perf bench sched pipe`, beside perf and trace-cmd.

`trace-cmd record` resets the machine's top-level tracing and writes kernel settings, so it takes
part only when REARVIEW_TRACE_CMD is set.
"""
import os
import re
import time
from pathlib import Path
from typing import Iterator

from harness import need_root, need_tool
from support import Bench, Figure, best_of

EVENTS = "sched:sched_switch,sched:sched_wakeup,sched:sched_wakeup_new,sched:sched_migrate_task"
# perf and trace-cmd need tracefs in its usual place.
WITH_TRACEFS = ["unshare", "--mount", "sh", "-c",
                'mount -t tracefs none /sys/kernel/tracing 2>/dev/null; exec "$@"', "sh"]


def pipe_load(rounds: int) -> list[str]:
    """On one CPU, where it switches fastest."""
    return ["taskset", "-c", "0", str(need_tool("perf")), "bench", "sched", "pipe", "-l",
            str(rounds)]


def recorder_cpu_s(bench: Bench, rounds: int, *recorder: str | Path) -> float:
    """The load is not the recorder's child, so that its time is not counted."""
    process = bench.start_command(*WITH_TRACEFS, need_tool("time"), "--format=cpu %U %S", *recorder,
                                  "sh", "-c", "echo ready; read line")
    process.wait_stdout("ready")
    bench.command(*pipe_load(rounds))
    process.send("\n")
    times = re.findall(r"^cpu (\S+) (\S+)$", process.wait().stderr, re.MULTILINE)[-1]
    return sum(map(float, times))


def recording(bench: Bench, rounds: int) -> Iterator[Figure]:
    peers: dict[str, list[str | Path]] = {
        "perf record": [need_tool("perf"), "record", "-a", "-m", "4M", "-e", EVENTS, "--"]}
    if os.environ.get("REARVIEW_TRACE_CMD"):
        peers["trace-cmd record"] = [need_tool("trace-cmd"), "record", "-B", "bench",
                                     *(f"-e{event}" for event in EVENTS.split(","))]
    cpu_s = recorder_cpu_s(bench, rounds, bench.binary, "sched", "-o", "trace.tar.gz", "--")
    report = bench.report("trace.tar.gz")
    millions = sum(report["events"].values()) / 1e6
    yield Figure(f"Events lost of {millions:.1f} million, at the default buffer size",
                 report["lost_events"], "", at_most=0)
    fxt_s = recorder_cpu_s(bench, rounds, bench.binary, "sched", "-o", "trace.fxt", "--")
    for name, words in peers.items():
        peer_s = recorder_cpu_s(bench, rounds, *words)
        for what, value in ("the archive", cpu_s), ("FXT", fxt_s):
            yield Figure(f"CPU time to record them and write {what}", value, "s", name, peer_s,
                         ratio_at_most=1)


def analysis(bench: Bench, rounds: int) -> Iterator[Figure]:
    perf = need_tool("perf")
    bench("export", "trace.tar.gz", "-o", "trace.fxt")
    events = sum(bench.report()["events"].values())
    # perf needs about five events a round where we need three.
    bench.command(*WITH_TRACEFS, perf, "sched", "record", "-o", "sched.data", "-m", "64M", "--",
                  *pipe_load(rounds * 5 // 8))
    counts = bench.command(perf, "report", "--stats", "-i", "sched.data").stdout
    samples = int(re.findall(r"SAMPLE events: +(\d+)", counts)[0])
    # A long trace is written past the page cache, and perf's file is in it.
    bench.command("cksum", "trace.tar.gz", "trace.fxt", "sched.data")
    archive, fxt, peer = best_of(7, lambda: bench.measure(bench.binary, "report", "trace.tar.gz"),
                                 lambda: bench.measure(bench.binary, "report", "trace.fxt"),
                                 lambda: bench.measure(perf, "sched", "latency", "-isched.data"))
    for name, usage in ("an archive", archive), ("FXT", fxt):
        yield Figure(f"Report on {name}, for each event", usage.wall_s / events * 1e9, "ns",
                     "perf sched latency", peer.wall_s / samples * 1e9, times_faster=10)
    bench("sched", "-o", "tenth.tar.gz", "--", *pipe_load(rounds // 10))
    yield Figure("Its memory", archive.peak_mb, "MB", "a tenth of the events",
                 bench.measure(bench.binary, "report", "tenth.tar.gz").peak_mb, ratio_at_most=1.2)


def states(bench: Bench, rounds: int) -> Iterator[Figure]:
    def start_to_end_ms(*words: str) -> float:
        time.sleep(0.3)  # The kernel is still removing the last run's probes.
        return 1000 * bench.measure(bench.binary, "run", *words, "--", "true").wall_s

    with_states, without = best_of(10, start_to_end_ms, lambda: start_to_end_ms("--no-sched"))
    yield Figure("`run true` with thread states", with_states, "ms", "--no-sched", without)

    def round_us() -> float:
        return float(re.findall(r"(\S+) usecs/op", bench.command(*pipe_load(rounds)).stdout)[0])

    plain_us = round_us()
    tracer = bench.start("run", "--", "sh", "-c", "echo ready; read line")
    tracer.wait_stdout("ready")
    children = Path(f"/proc/{tracer.pid}/task/{tracer.pid}/children").read_text().split()

    def spent_ns() -> int:
        return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in children)

    before_ns = spent_ns()
    watched_us = round_us()
    share = (spent_ns() - before_ns) / (watched_us * 1000 * rounds)
    tracer.send("\n")
    tracer.wait()
    yield Figure("CPU that thread states take under that load", 100 * share, "% of a core",
                 at_most=5)
    yield Figure("A round trip of that load meanwhile", watched_us, "µs", "untraced", plain_us)


def run(bench: Bench) -> Iterator[Figure]:
    need_root("tracefs")
    rounds = bench.scaled(1_000_000)
    yield from recording(bench, rounds)
    yield from analysis(bench, rounds)
    yield from states(bench, rounds // 5)
