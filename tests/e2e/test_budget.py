"""--budget drops what is hot and short, and says so; --max-memory caps the rings."""
import os
import re
from pathlib import Path

import pytest

from harness import THOROUGH, compile_program, need_tool, procfs, wait_for
from harness.programs import sqlite_program


def serve_a_while(program):
    program.wait_stdout("^served", program.stdout.count("served") + 4)


def attach_a_while(rv, *options, status=0):
    program = rv.start_command(compile_program("hot_and_cold.c"))
    program.wait_stdout("^served")
    tracer = rv.attach(program.pid, *options)
    serve_a_while(program)
    result = tracer.interrupt(status)
    serve_a_while(program)
    assert "wrong" not in program.stdout
    return result


def dropped(trace):
    return [mark.args["name"] for mark in trace.instants if mark.name == "function dropped"]


@pytest.mark.alone
def test_attach_drops_only_the_hot_short_function(rv):
    result = attach_a_while(rv, "--snapshot-size", "1M")
    assert "Dropped 1 function to keep within the budget: tiny." in result.stderr
    trace = rv.trace()
    assert dropped(trace) == ["tiny"]
    last_tiny = max((span.start_ns for span in trace.named("tiny")), default=0)
    later = [span for span in trace.named("lengthy") if span.start_ns > last_tiny]
    assert len(later) > 1000 and all(span.path[-3:] == ["main", "request", "lengthy"]
                                     for span in later)


def test_no_budget_drops_nothing(rv):
    assert "Dropped" not in attach_a_while(rv, "--budget", "none", "--snapshot-size", "1M").stderr
    counts = rv.trace().counts()
    assert counts["tiny"] > 1000 * counts["lengthy"] > 0


def test_a_watched_function_is_never_dropped(rv):
    result = attach_a_while(rv, "--trigger", "tiny>100s", "--snapshot-size", "1M", status=3)
    assert "the budget cannot be met" in result.stderr
    assert "tiny" not in dropped(rv.trace())


@pytest.mark.alone
def test_run_keeps_a_budget_when_asked(rv):
    process = rv.start("run", "--budget", "5%", "--", compile_program("hot_and_cold.c"))
    process.wait_stdout("^served", 4)
    process.close_stdin()
    assert "budget: tiny" in process.wait().stderr


def test_a_tiny_ring_has_the_stack_down_from_main(rv):
    """On one CPU and with the lesser share, the keeper loses its turn to the thread it lets go."""
    pinned = need_tool("taskset"), "-c", min(os.sched_getaffinity(0))
    program = rv.start_command(*pinned, compile_program("call_loop.c"), 10**12, 1)
    wait_for(lambda: procfs.status(program.pid, "Name") == "call_loop", "the program to start")
    for _ in range(12):
        rv.command(*pinned, "nice", "-n5", rv.binary, "attach", "--pid", program.pid, "--no-sched",
                   "--snapshot-size", "8k", "--budget", "none", "--duration", "30ms")
        assert "main" in rv.trace().named("work")[-1].path


def test_max_memory_caps_the_rings(rv):
    program = rv.start_command(compile_program("hot_and_cold.c"))
    program.wait_stdout("^served")
    tracer = rv.attach(program.pid, "--max-memory", "1M", "--budget", "none")
    maps = Path(f"/proc/{program.pid}/maps").read_text()
    rings = re.findall(r"^(\w+)-(\w+) .*rearview-rings", maps, re.MULTILINE)
    assert 2**18 <= sum(int(end, 16) - int(start, 16) for start, end in rings) <= 2**20
    serve_a_while(program)
    tracer.interrupt()
    assert rv.trace().named("lengthy")[-1].path[-3:] == ["main", "request", "lengthy"]


def test_a_large_program_survives_being_patched_and_dropped_page_by_page(rv):
    """Its threads are stopped at random places, hops and probes among them, in every hold."""
    program = rv.start_command(sqlite_program(), 300, 0)
    program.wait_stdout(r"\n")
    for _ in range(200 if THOROUGH else 4):
        result = rv("attach", "--pid", program.pid, "--duration", "100ms", "--no-sched",
                    "--snapshot-size", "64k", "--budget", "1%")
        assert "Traced" in result.stderr
    program.wait_stdout(r"\n", program.stdout.count("\n") + 2)
    assert len({line.split()[0] for line in program.stdout.split("\n")[:-1]}) == 1


@pytest.mark.parametrize("options", [[], ["--full-execution"]])
def test_a_call_in_progress_at_its_drop_holds_no_later_calls(rv, options):
    process = rv.start("run", "--budget", "5%", "--skip", "@libc", *options, "--",
                       compile_program("dropped_in_progress.c"))
    process.wait_stdout("^served", 8)
    process.send("\n")
    assert "budget: hot" in process.wait().stderr
    rv("export", "-o", "paths.folded")
    paths = [line.split()[0] for line in (rv.dir / "paths.folded").read_text().splitlines()]
    assert [path.split(";")[-2] for path in paths if path.endswith(";later")] == ["worker"]
