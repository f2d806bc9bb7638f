"""The rate of `rearview log` to a file, beside one write() for each line and no tracing."""
import time
from statistics import median
from typing import Iterator

from harness import ROOT, compile_program
from support import Bench, Figure, best_of, sqlite_workload


def delay_ms(bench: Bench) -> float:
    """From asking a program to make a call until its line can be read."""
    process = bench.start("log", "--repeats", "--only", "submit", "--", compile_program("puppet.c"))
    process.wait_stdout("^ready")
    delays = []
    for done in range(20):
        start = time.perf_counter()
        process.send("submit 1\n")
        while process.stderr.count("&submit") == done:
            time.sleep(0.0005)
        delays.append(time.perf_counter() - start)
    process.close()
    return median(delays) * 1e3


def run(bench: Bench) -> Iterator[Figure]:
    path = bench.dir / "log.txt"
    writer = compile_program(ROOT / "bench/programs/line_writer.c")

    def ours() -> float:
        usage = bench.measure(bench.binary, "log", "--repeats", "-o", path, "--",
                              *sqlite_workload(bench.scale / 2))
        lines = int(bench.command("wc", "-l", path).stdout.split()[0])
        path.unlink()
        return usage.wall_s / lines * 1e9

    def theirs() -> float:
        lines = bench.scaled(2_000_000)
        with path.open("wb") as file:
            usage = bench.measure(writer, lines, stdout=file)
        path.unlink()
        return usage.wall_s / lines * 1e9

    rearview, peer = best_of(3, ours, theirs)
    yield Figure("SQLite's calls, logged to a file", 1e3 / rearview, "million lines/s", at_least=10)
    yield Figure("Time for a line", rearview, "ns", "one write a line", peer, times_faster=10)
    yield Figure("From a call to its line", delay_ms(bench), "ms", at_most=50)
