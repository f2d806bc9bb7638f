"""Processes that lack what probes and rings need, and caps that leave no room for them."""
import resource

import pytest

from harness import procfs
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
