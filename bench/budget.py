"""What `attach --budget 5%` costs a running program, beside the same process left alone."""
import os
import re
import signal
import time
from pathlib import Path
from statistics import median
from typing import Callable, Iterator

from harness import ROOT, Process, compile_program, free_port, need_tool, wait_for_port
from support import Bench, Figure, interleave, sqlite_program

WINDOW_S = 0.6
SETTLING_S = 0.4
PYTHON_ROUNDS = """
import json, re, time
rows = [{"id": i, "name": f"customer {i}", "tags": list(range(i % 7))} for i in range(150)]
while True:
    start = time.perf_counter_ns()
    again = sorted(json.loads(json.dumps(rows)), key=lambda row: row["name"])
    total = sum(len(re.findall(r"[a-z]+", row["name"])) + sum(row["tags"]) for row in again)
    print(total, time.perf_counter_ns() - start, flush=True)
"""


def round_times(program: Process, seconds: float) -> list[int]:
    """The nanoseconds of each round that the program prints in the coming seconds."""
    done = program.stdout.count("\n")
    time.sleep(seconds)
    return [int(line.split()[1]) for line in program.stdout.split("\n")[done:-1]]


def attached(bench: Bench, pid: int, measure: Callable[[], float]) -> float:
    tracer = bench.attach(pid, "--budget", "5%", "--snapshot-size", "16M")
    time.sleep(SETTLING_S)
    value = measure()
    tracer.interrupt()
    return value


def pair(bench: Bench, pid: int, measure: Callable[[], float],
         windows: int = 7) -> tuple[float, float]:
    """The medians, attached and not, of windows that take turns."""
    rounds = max(3, bench.scaled(windows))
    ours, plain = interleave(rounds, lambda: attached(bench, pid, measure), measure)
    return median(ours), median(plain)


def settling_ms(bench: Bench, program: Process) -> float:
    """From `[ Attached` until ten rounds have a median within 5% of the later, steady one."""
    tracer = bench.attach(program.pid, "--budget", "5%")
    times = round_times(program, 1)
    tracer.interrupt()
    steady = median(times[len(times) // 2:])
    first = next(i for i in range(len(times)) if median(times[i:i + 10]) <= 1.05 * steady)
    return sum(times[:first + 5]) / 1e6


def computing(bench: Bench, name: str, *command: str | Path) -> Iterator[Figure]:
    program = bench.start_command(*command)
    program.wait_stdout(r"\n", 20)
    ours, plain = pair(bench, program.pid, lambda: median(round_times(program, WINDOW_S)) / 1e3)
    yield Figure(f"{name}, time for a round", ours, "µs", "untraced", plain, ratio_at_most=1 / 0.95)
    yield Figure(f"{name}, until the budget is met",
                 median(settling_ms(bench, program) for _ in range(3)), "ms", at_most=200)
    program.close()


def cpu_s(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def keeper_of(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("TracerPid:")[1].split()[0])


def redis_throughput(bench: Bench, server: Process, port: int) -> Iterator[Figure]:
    def commands() -> int:
        info = bench.command(need_tool("redis-cli"), "-p", port, "info", "stats").stdout
        return int(re.findall(r"total_commands_processed:(\d+)", info)[0])

    def cpu_for_a_request() -> float:
        before = commands(), cpu_s(server.pid)
        time.sleep(WINDOW_S)
        return (cpu_s(server.pid) - before[1]) / (commands() - before[0]) * 1e9

    load = bench.start_command(need_tool("redis-benchmark"), "-p", port, "-c", 8, "-P", 8, "-n",
                               10**9, "-r", 10000, "-q", "incr", "counter:__rand_int__")
    ours, plain = pair(bench, server.pid, cpu_for_a_request)
    yield Figure("redis, CPU time for a request under redis-benchmark", ours, "ns", "untraced",
                 plain, ratio_at_most=1 / 0.95)
    load.close()


def redis_latency(bench: Bench, server: Process, port: int) -> Iterator[Figure]:
    pinger = bench.start_command(compile_program(ROOT / "bench/programs/pinger.c"), port, 20)

    def take() -> list[float]:
        """The 99.9th percentile and the maximum since the last time, in microseconds."""
        lines = pinger.stdout.count("\n")
        pinger.send("\n")
        return [int(n) / 1e3 for n in pinger.wait_stdout(r"^(\d+) (\d+)$", lines + 1).groups()]

    def tail() -> float:
        take()
        time.sleep(2 * WINDOW_S)
        return take()[0]

    ours, plain = pair(bench, server.pid, tail, windows=15)
    yield Figure("redis, p99.9 latency", ours, "µs", "untraced", plain, ratio_at_most=1.1)

    pauses: dict[str, list[float]] = {"attach": [], "snapshot": [], "detach": []}
    shares = []
    for _ in range(max(3, bench.scaled(7))):
        take()
        tracer = bench.attach(server.pid, "--trigger", "processCommand>10s", "--multi-snapshot")
        time.sleep(SETTLING_S)
        pauses["attach"].append(take()[1])
        ours_pids = tracer.pid, keeper_of(server.pid)
        before = sum(map(cpu_s, ours_pids))
        time.sleep(WINDOW_S)
        shares.append((sum(map(cpu_s, ours_pids)) - before) / WINDOW_S * 100)
        take()
        os.kill(tracer.pid, signal.SIGUSR2)
        tracer.wait_stderr(r"^\[ Snapshot taken")
        pauses["snapshot"].append(take()[1])
        tracer.signal(signal.SIGINT)
        tracer.wait_stderr(r"^\[ Finished recording")
        pauses["detach"].append(take()[1])
        tracer.wait(None)
    for step, longest in pauses.items():
        yield Figure(f"redis, slowest request during {step}", median(longest) / 1e3, "ms",
                     at_most=5)
    yield Figure("rearview's share of a core, watching redis", median(shares), "%", at_most=5)
    pinger.close()


def run(bench: Bench) -> Iterator[Figure]:
    yield from computing(bench, "SQLite", sqlite_program(), "300", "0")
    yield from computing(bench, "CPython", "/usr/bin/python3", "-c", PYTHON_ROUNDS)
    port = free_port()
    server = bench.start_command(need_tool("redis-server"), "--port", port, "--bind", "127.0.0.1",
                                 "--save", "")
    wait_for_port(port)
    yield from redis_throughput(bench, server, port)
    yield from redis_latency(bench, server, port)
