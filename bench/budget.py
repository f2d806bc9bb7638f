"""What `attach --budget 5%` costs a running program, beside the same program left alone.

A machine's speed can drift by more than the budget, so for throughput a program races a twin on one
CPU, which gives both the same drift. For latency, servers take short turns.
"""
import os
import random
import re
import signal
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median, quantiles
from typing import Callable, Iterator

from harness import ROOT, Process, compile_program, free_port, need_tool, wait_for_port
from support import Bench, Figure, interleave, sqlite_program

WINDOW_S = 0.6
SETTLING_S = 0.4
GAP_US = 20  # Between requests.
TURN_REQUESTS, TURNS, SETTLING_TURNS = 500, 300, 8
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


@dataclass
class Racer:
    process: Process
    work_done: Callable[[], int]


def pin(process: Process, index: int) -> Process:
    """Keeps its main thread on the first or the last CPU."""
    os.sched_setaffinity(process.pid, [sorted(os.sched_getaffinity(0))[index]])
    return process


def cpu_s(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def race(bench: Bench, traced: Racer, twin: Racer) -> float:
    """How much the first does in a second of CPU time, for what its twin does."""
    def read() -> list[tuple[int, float]]:
        return [(racer.work_done(), cpu_s(racer.process.pid)) for racer in (traced, twin)]

    tracer = bench.attach(traced.process.pid, "--budget", "5%")
    time.sleep(2 * SETTLING_S)
    before = read()
    time.sleep(2 * WINDOW_S)
    ours, plain = ((work - was[0]) / (cpu - was[1]) for was, (work, cpu) in zip(before, read()))
    tracer.interrupt()
    return ours / plain


def throughput(bench: Bench, name: str, one: Racer, other: Racer) -> Figure:
    # They change roles, since two processes of one program are not quite as fast.
    ratios = interleave(max(1, bench.scaled(4)), lambda: race(bench, one, other),
                        lambda: race(bench, other, one))
    kept = geometric_mean([*ratios[0], *ratios[1]])
    return Figure(f"{name}, throughput lost", 100 * (1 - kept), "%", at_most=5)


def settling_ms(bench: Bench, program: Process) -> float:
    """From `[ Attached` until ten rounds have a median within 5% of the later, steady one."""
    tracer = bench.attach(program.pid, "--budget", "5%")
    times = round_times(program, 1)
    tracer.interrupt()
    steady = median(times[len(times) // 2:])
    first = next(i for i in range(len(times)) if median(times[i:i + 10]) <= 1.05 * steady)
    return sum(times[:first + 5]) / 1e6


def computing(bench: Bench, name: str, *command: str | Path) -> Iterator[Figure]:
    def start() -> Racer:
        process = pin(bench.start_command(*command), 0)
        process.wait_stdout(r"\n", 20)
        return Racer(process, lambda: process.stdout.count("\n"))

    one, other = start(), start()
    yield throughput(bench, name, one, other)
    other.process.close()
    program = one.process
    os.sched_setaffinity(program.pid, os.sched_getaffinity(0))
    yield Figure(f"{name}, until the budget is met",
                 median(settling_ms(bench, program) for _ in range(3)), "ms", at_most=200)
    program.close()


def keeper_of(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("TracerPid:")[1].split()[0])


def start_redis(bench: Bench) -> tuple[Process, int]:
    port = free_port()
    server = bench.start_command(need_tool("redis-server"), "--port", port, "--bind", "127.0.0.1",
                                 "--save", "")
    wait_for_port(port)
    return server, port


def redis_throughput(bench: Bench) -> Figure:
    started = []

    def start() -> Racer:
        def commands() -> int:
            info = bench.command(need_tool("redis-cli"), "-p", port, "info", "stats").stdout
            return int(re.findall(r"total_commands_processed:(\d+)", info)[0])

        server, port = start_redis(bench)
        load = bench.start_command(need_tool("redis-benchmark"), "-p", port, "-c", 8, "-P", 8, "-n",
                                   10**9, "-r", 10000, "-q", "incr", "counter:__rand_int__")
        started.extend([pin(load, -1), pin(server, 0)])
        return Racer(server, commands)

    figure = throughput(bench, "redis under redis-benchmark", start(), start())
    for process in started:
        process.close()
    return figure


def pinger_command(port: int, *turn: int) -> list[str]:
    program = compile_program(ROOT / "bench/programs/pinger.c")
    return [str(word) for word in (program, port, GAP_US, *turn)]


def redis_tail(bench: Bench) -> Iterator[Figure]:
    """Three servers take turns: one traced, and two not, which show what the method resolves."""
    servers = [start_redis(bench) for _ in range(3)]
    latencies: list[list[int]] = [[] for _ in servers]
    tracer = bench.attach(servers[0][0].pid, "--budget", "5%")
    keeper = keeper_of(servers[0][0].pid)
    with ExitStack() as stack:
        stack.callback(os.kill, keeper, signal.SIGCONT)
        pingers = [stack.enter_context(subprocess.Popen(
            pinger_command(port, TURN_REQUESTS), stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            for _, port in servers]
        for turn in range(-SETTLING_TURNS, bench.scaled(TURNS)):
            for index, pinger in random.sample(list(enumerate(pingers)), len(pingers)):
                assert pinger.stdin and pinger.stdout
                os.write(pinger.stdin.fileno(), b"\n")
                # The keeper is to delay no other server's requests, and catches up in its own turn.
                if index == 0:
                    os.kill(keeper, signal.SIGCONT)
                line = pinger.stdout.readline()
                os.kill(keeper, signal.SIGSTOP)
                latencies[index] += map(int, line.split() if turn >= 0 else [])
    tracer.interrupt()
    for server, _ in servers:
        server.close()
    ours, plain, control = (quantiles(each, n=1000)[-1] / 1e3 for each in latencies)
    yield Figure("redis, p99.9 latency", ours, "µs", "untraced", plain, ratio_at_most=1.1)
    yield Figure("The same untraced, the method's error", control, "µs", "untraced", plain)


def redis_pauses(bench: Bench) -> Iterator[Figure]:
    server, port = start_redis(bench)
    pinger = bench.start_command(*pinger_command(port))

    def slowest_us() -> float:
        """Since the last time."""
        lines = pinger.stdout.count("\n")
        pinger.send("\n")
        return int(pinger.wait_stdout(r"^\d+$", lines + 1)[0]) / 1e3

    pauses: dict[str, list[float]] = {"attach": [], "snapshot": [], "detach": []}
    shares, alone = [], []
    for _ in range(max(3, bench.scaled(7))):
        slowest_us()
        time.sleep(SETTLING_S)
        alone.append(slowest_us())
        tracer = bench.attach(server.pid, "--trigger", "processCommand>10s", "--multi-snapshot")
        time.sleep(SETTLING_S)
        pauses["attach"].append(slowest_us())
        ours_pids = tracer.pid, keeper_of(server.pid)
        before = sum(map(cpu_s, ours_pids))
        time.sleep(WINDOW_S)
        shares.append((sum(map(cpu_s, ours_pids)) - before) / WINDOW_S * 100)
        slowest_us()
        os.kill(tracer.pid, signal.SIGUSR2)
        tracer.wait_stderr(r"^\[ Snapshot taken")
        pauses["snapshot"].append(slowest_us())
        tracer.signal(signal.SIGINT)
        tracer.wait_stderr(r"^\[ Finished recording")
        pauses["detach"].append(slowest_us())
        tracer.wait(None)
    for step, longest in pauses.items():
        yield Figure(f"redis, slowest request during {step}", median(longest) / 1e3, "ms",
                     f"untraced, in {SETTLING_S} s", median(alone) / 1e3, at_most=5)
    yield Figure("rearview's share of a core, watching redis", median(shares), "%", at_most=5)
    pinger.close()


def run(bench: Bench) -> Iterator[Figure]:
    yield from computing(bench, "SQLite", sqlite_program(), "300", "0")
    yield from computing(bench, "CPython", "/usr/bin/python3", "-c", PYTHON_ROUNDS)
    yield redis_throughput(bench)
    yield from redis_tail(bench)
    yield from redis_pauses(bench)
