"""Drives tests/programs/puppet.c, for the tests of recording and triggers."""
import json

import pytest
from harness import compile_program, procfs, wait_for


def puppet():
    return compile_program("puppet.c")


def script(*commands):
    return "".join(f"{command}\n" for command in commands)


class Puppet:
    """A running puppet, alone or under the command that `process` runs."""

    def __init__(self, process):
        self.process = process
        self.pid = int(process.wait_stdout(r"^ready (\d+)")[1])
        self._sent = 0

    def send(self, *commands):
        self._sent += len(commands)
        self.process.send(script(*commands))

    def do(self, *commands):
        self.send(*commands)
        self.process.wait_stdout(r"^ok$", self._sent)

    def block(self, identity):
        self.send(f"block {identity}")
        self.process.wait_stdout(r"^blocked$")

    def unblock(self):
        self.process.send("\n")
        self.do()

    @property
    def tracer(self):
        return procfs.tracer(self.pid)

    def wait_released(self):
        wait_for(lambda: self.tracer == 0, "the release")


def start_puppet(rv, **options):
    return Puppet(rv.start_command(puppet(), **options))


def run_puppet(rv, *words, **options):
    return Puppet(rv.start("run", *words, "--", puppet(), **options))


def hits(rv, file="trace.fxt"):
    """The arguments of the trace's marks of hits, with `tid`, `start_ns` and `trigger`."""
    return [{**mark.args, "tid": mark.tid, "start_ns": mark.start_ns, "trigger": mark.name[9:]}
            for mark in rv.trace(file).instants if mark.name.startswith("trigger: ")]


def need_breakpoints(rv):
    check = json.loads(rv("doctor", "--json").stdout)["breakpoints"]
    if not check["works"]:
        pytest.skip(check["detail"])


def source_option(rv, name):
    """The option for a source, if triggers work with it here."""
    if name == "sample":
        need_breakpoints(rv)
    return f"--source={name}"
