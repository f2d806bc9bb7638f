"""Stops, attaches and wild writes that come at the worst moment harm neither program nor keeper."""
import itertools
from pathlib import Path

import pytest

from harness import compile_program, procfs, wait_for
from puppetry import Puppet, start_puppet


@pytest.mark.parametrize("scenario", [
    "reader_leaves", "handler_outlasts_wait", "stop_outlasts_wait",
])
def test_interrupted_system_call(rv, scenario):
    program = compile_program("breakers/interrupted.c")
    assert rv.command(program, scenario).stdout == "done\n"
    assert rv("run", "--", program, scenario).stdout == "done\n"


@pytest.mark.parametrize("options", [[], ["--full-execution"], ["--trigger", "main>1s"]],
                         ids=["ring", "lossless", "watching"])
def test_wild_write_over_a_rings_positions(rv, options):
    result = rv("run", "--snapshot-size=64k", *options, "--",
                compile_program("breakers/intruders.c"), "scribbles_on_ring", status=7)
    assert "the program may have written to its rings" in result.stderr


def attach_to_intruder(rv, scenario):
    process = rv.start_command(compile_program("breakers/intruders.c"), scenario)
    wait_for(lambda: process.stdout or not process.alive(), "the program to be ready")
    if not process.alive() and process.wait(None).status == 77:
        pytest.skip("this needs userfaultfd in system calls, and descriptors of threads")
    tracer = rv.attach(process.pid, "--snapshot-size=64k")
    process.send("\n")
    assert process.wait().stdout == "ready\ndone\n"
    return tracer.wait(None)


def test_attach_in_the_middle_of_a_threads_birth(rv):
    attach_to_intruder(rv, "starts_a_thread_slowly")
    assert rv.trace().parents("leaf")["work"] >= 2


def test_code_is_restored_after_the_main_thread_where_only_a_tracer_may_write_it(rv):
    kernel = compile_program("tracer_only_writes.c", flags="-D_GNU_SOURCE -shared -fPIC")
    program = start_puppet(rv)
    before = procfs.code_digests(program.pid)
    tracer = rv.attach(program.pid, env={"LD_PRELOAD": str(kernel)})
    program.do("retire")
    wait_for(lambda: procfs.status(program.pid, "State") == "Z", "the main thread's end")
    assert "probes stay" not in tracer.interrupt().stderr
    [successor] = set(procfs.threads(program.pid)) - {program.pid}
    assert before.items() <= procfs.code_digests(successor).items()


def test_attach_after_a_keeper_died_between_two_modules(rv):
    """The areas of libraries are one mapping, which begins with the last to get its header."""
    death = compile_program("dies_at_header.c", flags="-shared -fPIC")
    with_libraries = compile_program("puppet.c", flags="-O2 -Wl,--no-as-needed -lm")
    for headers in itertools.count():
        program = Puppet(rv.start_command(with_libraries))
        before = procfs.code_digests(program.pid)
        attach = "attach", "--pid", program.pid, "--duration=1ms", "--no-sched"
        first = rv(*attach, env={"LD_PRELOAD": str(death), "HEADERS": str(headers)}, status=None)
        program.wait_released()
        rv(*attach)
        assert procfs.code_digests(program.pid) == before
        program.do("quick 1")
        if first.status == 0:
            break
    assert headers > 4


def test_attach_to_a_process_that_shares_its_memory(rv):
    assert "shares its memory" in attach_to_intruder(rv, "shares_memory_with_a_child").stderr


def test_stack_of_a_thread_that_sleeps_in_a_function_with_no_frame(rv):
    process = rv.start_command(compile_program("planted.c"), "deadlock")

    def in_futex(tid):
        return Path(f"/proc/{tid}/syscall").read_text().startswith("202 ")

    wait_for(lambda: sum(map(in_futex, procfs.threads(process.pid))) == 2, "the deadlock")
    rv("attach", process.pid, "--duration", "0")
    assert all("unfinished" in span.args for span in rv.trace().spans)
    assert "unfinished" in rv.trace().named("lookup")[0].args


def test_ring_that_wraps_between_snapshots_is_no_loss(rv):
    program = start_puppet(rv)
    tracer = rv.attach(program.pid, "--trigger", "submit", "--budget=none", "--multi-snapshot",
                       "--max-snapshots", 2, "--snapshot-size", "64k")
    for count in 1, 2:
        program.do("quick 50000", "submit 1")
        tracer.wait_stderr(r"^\[ Snapshot taken", count)
    tracer.wait()
    report = rv.report()
    assert report["lost_events"] == 0 and "not recorded" in [gap["kind"] for gap in report["gaps"]]
