"""The program outlives rearview, the trace outlives the program, and the trace never lies.

That the program behaves as it does untraced is shown by test_breakers and test_real_programs.
"""
import os
import random
import re
import signal
import time

import pytest

from harness import THOROUGH, compile_program, procfs, wait_for
from harness.service import Service, service_program


def last_moments():
    return compile_program("last_moments.c")


def assert_has_last_moments(rv):
    trace = rv.trace()
    assert trace.parents("step") == {"work": 1000, "bystander": 1000}
    [end] = trace.named("end_here")
    assert end.path[-3:] == ["main", "work", "end_here"]
    assert "unfinished" in end.args and "unfinished" in trace.named("bystander")[0].args
    assert not any(span.args for span in trace.named("step"))


@pytest.mark.parametrize("options", [[], ["--full-execution"]], ids=["ring", "lossless"])
@pytest.mark.parametrize("ending, status", [
    ("segfault", 139), ("abort", 134), ("kill", 137), ("_exit", 42),
])
def test_trace_outlives_the_program(rv, ending, status, options):
    result = rv("run", *options, "--", last_moments(), ending, status=status)
    assert result.stdout == ""
    assert_has_last_moments(rv)


@pytest.mark.parametrize("user", ["rv", "rv_user"])
def test_trace_outlives_a_kill_from_outside(request, user):
    rv = request.getfixturevalue(user)
    tracer = rv.start("run", "--", "sh", "-c", "echo $$; exec $0 wait", rv.copy(last_moments()))
    os.kill(int(tracer.wait_stdout(r"(\d+)\nwaiting")[1]), signal.SIGKILL)
    tracer.wait(137)
    assert_has_last_moments(rv)


@pytest.mark.parametrize("ending, status", [("segfault", 139), ("_exit", 42), ("kill", 137)])
def test_calls_from_before_the_ring_are_marked(rv, ending, status):
    rv("run", "--snapshot-size", "64k", "--", last_moments(), ending, 100_000, status=status)
    trace = rv.trace()
    [end] = trace.named("end_here")
    assert "inferred" not in end.args
    if ending != "kill":  # SIGKILL leaves no stack to read the outer frames from.
        assert end.path[-3:] == ["main", "work", "end_here"]
    assert all("inferred" in span.args for span in trace.named("work"))
    assert 1000 < sum(span.tid == end.tid for span in trace.named("step")) < 100_000


def test_returns_that_were_not_seen_are_marked_and_summed_up(rv):
    result = rv("run", "--", compile_program("breakers/unwinding.c"), "long_jumps")
    trace = rv.trace()
    assert ["inferred" in span.args for span in trace.named("jump_from")] == [True] * 30
    assert not any(span.args for span in trace.named("jump_and_land"))
    assert "inferred" in result.stderr


def test_dropped_functions_are_named(rv):
    service = Service(rv, service_program(), "busy")
    result = rv("attach", "--pid", service.pid, "--budget", "1%", "--duration", "1s")
    assert re.search(r"(?i)dropped", result.stderr) and "mix" in result.stderr
    assert any("mix" in f"{mark.name} {mark.args}" for mark in rv.trace().instants)


def test_times_agree_with_the_programs_own_clock(rv):
    result = rv("run", "--", compile_program("timed_calls.c"))
    bounds = [tuple(map(int, line.split())) for line in result.stdout.splitlines()]
    spans = rv.trace().named("timed")
    assert len(spans) == len(bounds) == 5
    for span, (inside_ns, outside_ns) in zip(spans, bounds):
        assert inside_ns * 0.999 - 500 <= span.end_ns - span.start_ns <= outside_ns * 1.001 + 500


@pytest.mark.parametrize("victims", ["front", "keeper", "front and keeper"])
@pytest.mark.parametrize("options", [[], ["--full-execution", "--snapshot-size", "64k"]],
                         ids=["ring", "lossless"])
def test_program_outlives_rearview(rv, victims, options):
    chance = random.Random(victims)
    for _ in range(30 if THOROUGH else 2):
        service = Service(rv, rv.binary, "run", *options, "--", service_program(), "busy",
                          "threads", "children")
        time.sleep(0.05 * chance.random())
        if "front" in victims:
            service.process.signal(signal.SIGKILL)
        if "keeper" in victims:
            procfs.kill_tracer(service.pid)
        procfs.wait_untraced(service.pid)
        for _ in range(3):
            service.check()
        service.process.close_stdin()
        wait_for(lambda: procfs.status(service.pid, "State") in ("", "Z"), "the service to end")
        assert "service: wrong" not in service.process.wait(None).stderr


def test_stopping_rearview_does_not_stall_the_program(rv):
    service = Service(rv, rv.binary, "run", "--snapshot-size", "64k", "--", service_program(),
                      "busy", "threads", "children")
    service.process.signal(signal.SIGSTOP)
    for _ in range(5):
        assert service.check() == 0
    service.process.signal(signal.SIGCONT)
    service.finish()
