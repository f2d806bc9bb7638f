"""A function that is called as fast as can be, watched for the one call that is slow."""
import re
from pathlib import Path
from typing import Iterator

from harness import compile_program
from support import Bench, Figure

CALLS = 1_000_000  # For each `plant` command.


def cpu_ns(pid: int | str) -> int:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])


def run(bench: Bench) -> Iterator[Figure]:
    program = bench.start_command(compile_program("puppet.c"))
    program.wait_stdout("^ready")
    answers = 0

    def plant(identity: int, slow_ms: int) -> None:
        nonlocal answers
        answers += 1
        program.send(f"plant {identity} {slow_ms}\n")
        program.wait_stdout("^ok$", answers)

    tracer = bench.attach(program.pid, "--trigger", "handle>1m", "--only", "handle")
    keeper = Path(f"/proc/{program.pid}/status").read_text().split("TracerPid:")[1].split()[0]
    rounds = bench.scaled(20)
    before = cpu_ns(keeper), cpu_ns(program.pid)
    for identity in range(rounds):
        plant(identity, 0)
    keeper_ns, program_ns = cpu_ns(keeper) - before[0], cpu_ns(program.pid) - before[1]
    watched = re.search(r"Watched handle: ([\d,]+)", tracer.interrupt(3).stderr)
    assert watched
    seen = int(watched[1].replace(",", ""))
    yield Figure("rearview's CPU time for a watched call", keeper_ns / seen, "ns",
                 peer="the empty call, with its probes", peer_value=program_ns / rounds / CALLS)
    yield Figure("calls counted, of those made flat out", 100 * seen / rounds / CALLS, "%")

    # A call that was preempted may be slow too, so a recording takes every hit.
    attempts, caught = bench.scaled(100), 0
    for identity in range(attempts):
        tracer = bench.attach(program.pid, "--trigger", "handle>2ms", "--multi-snapshot",
                              "--snapshot-size", "64k")
        plant(identity, 5)
        tracer.interrupt(None)
        caught += any(mark.args.get("arg1") == identity for mark in bench.trace().instants)
    yield Figure(f"one slow call in a million caught, in {attempts} attaches",
                 100 * caught / attempts, "%", at_least=100)
