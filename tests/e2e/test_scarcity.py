"""Processes that lack what probes and rings need, and caps that leave no room for them."""
import re
import resource

import pytest

from harness import compile_program, procfs
from puppetry import start_puppet


def mapped_bytes(pid):
    return int(procfs.status(pid, "VmSize").split()[0]) << 10


@pytest.mark.parametrize("limit, value, remedy", [
    (resource.RLIMIT_NOFILE, lambda pid: 3, "--nofile"),
    (resource.RLIMIT_AS, mapped_bytes, "--as"),
], ids=["descriptors", "address space"])
def test_a_process_at_its_limit_is_sampled(rv, limit, value, remedy):
    program = start_puppet(rv)
    resource.prlimit(program.pid, limit, (value(program.pid),) * 2)
    tracer = rv.attach(program.pid)
    program.do("spin 1 200")
    messages = tracer.interrupt().stderr
    assert "sampled instead" in messages and remedy in messages
    assert rv.report()["samples"]
    program.do("quick 1")


def start_crowd(rv):
    crowd = rv.start_command(compile_program("quiet_thread.c"), 200)
    crowd.wait_stdout("^ready")
    return crowd


@pytest.mark.parametrize("trigger", [[], ["--trigger", "last"]], ids=["plain", "trigger"])
def test_a_cap_with_no_room_for_any_thread_is_refused_with_one_that_has(rv, trigger):
    crowd = start_crowd(rv)
    refusal = rv("attach", "--pid", crowd.pid, "--max-memory", "2M", *trigger, status=1).stderr
    advice = re.search(r"201 threads do not fit in 2M; give --max-memory (\w+) or more", refusal)
    assert advice and procfs.tracer(crowd.pid) == 0
    tracer = rv.attach(crowd.pid, "--max-memory", advice[1], "--only", "last", *trigger)
    crowd.send("\n")
    crowd.wait_stdout("^served")
    assert "not recorded" not in (tracer.wait() if trigger else tracer.interrupt()).stderr
    assert rv.trace().counts()["last"] == 1


def test_a_program_is_not_started_under_a_cap_with_no_room(rv):
    done = rv("run", "--max-memory", "8k", "touch", "ran", status=125)
    assert "give --max-memory 16K or more" in done.stderr
    assert not (rv.dir / "ran").exists()


def test_threads_that_go_without_rings_are_reported(rv):
    program, crowd = start_puppet(rv), start_crowd(rv)
    tracer = rv.attach(f"{program.pid},{crowd.pid}", "--max-memory", "2M")
    program.do("quick 3")
    assert re.search("are not recorded, .* raise --max-memory", tracer.interrupt().stderr)
    assert rv.trace().counts()["handle"] == 3
