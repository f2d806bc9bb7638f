"""Drives tests/programs/service.c, a process that checks its own work."""
import re
from pathlib import Path
from unittest import SkipTest

from . import procfs
from .processes import Process, wait_for
from .programs import compile_program
from .workspace import Word, Workspace


def service_program() -> Path:
    return compile_program("service.c")


class Service:
    """`process` is the service itself, or what was put before it in the command."""

    def __init__(self, workspace: Workspace, *command: Word):
        self.process: Process = workspace.start_command(*command)
        self._checks = 0
        try:
            self.pid = int(self.process.wait_stdout(r"^ready (\d+)\n")[1])
        except AssertionError:
            if not self.process.alive() and self.process.wait(None).status == 77:
                raise SkipTest("the kernel lacks a feature of this service") from None
            raise

    def check(self) -> int:
        """Fails unless every thread makes progress. Returns how many waits have seen EINTR."""
        self._checks += 1
        self.process.send("check\n")

        def answer() -> str | None:
            answers = re.findall(r"^healthy (\d+)\n", self.process.stdout, re.MULTILINE)
            assert procfs.status(self.pid, "State") not in ("", "Z"), (
                f"the service is gone: {self.process.wait(None)}")
            return str(answers[-1]) if len(answers) == self._checks else None

        return int(wait_for(answer, "every thread of the service to make progress"))

    def finish(self, status: int = 0) -> None:
        self.process.close_stdin()
        self.process.wait(status)
