"""Background processes, and waiting for conditions."""
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, TypeVar

T = TypeVar("T")
PATIENCE = 60.0  # Seconds: only a hang, not a loaded machine, should exhaust it.


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.02)
    return value


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_for_port(port: int) -> None:
    def answers() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(answers, f"a server on port {port}")


@dataclass
class Result:
    argv: list[str]
    status: int  # Negative if a signal killed the process.
    raw_stdout: bytes
    stderr: str

    @property
    def stdout(self) -> str:
        return self.raw_stdout.decode(errors="replace")

    def expect(self, status: int | None) -> "Result":
        assert status in (None, self.status), (
            f"{' '.join(self.argv)}: status {self.status}, not {status}\n"
            f"stdout: {self.stdout[-2000:]}\nstderr: {self.stderr[-4000:]}")
        return self


class Process:
    """Leads a process group of its own. Its input is a pipe and its output goes to files."""

    def __init__(self, argv: list[str], log: Path, **options: Any):
        self.argv = argv
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self._child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=out, stderr=err,
                                           start_new_session=True, **options)
        self.pid = self._child.pid

    @property
    def stdout(self) -> str:
        return self._out.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._err.read_text(errors="replace")

    def _ending(self) -> os.waitid_result | None:
        # Left unreaped until close(), so that the id cannot pass to a stranger meanwhile.
        ending = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return ending if ending and ending.si_pid else None

    def alive(self) -> bool:
        return self._ending() is None

    def send(self, text: str) -> None:
        assert self._child.stdin
        self._child.stdin.write(text.encode())
        self._child.stdin.flush()

    def close_stdin(self) -> None:
        assert self._child.stdin
        with suppress(BrokenPipeError):
            self._child.stdin.close()

    def signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def _wait_text(self, log: Path, pattern: str, count: int, timeout: float) -> re.Match[str]:
        def found() -> re.Match[str] | None:
            alive = self.alive()
            matches = list(re.finditer(pattern, log.read_text(errors="replace"), re.MULTILINE))
            if len(matches) >= count:
                return matches[count - 1]
            assert alive, f"{self.argv[0]} ended first"
            return None

        try:
            return wait_for(found, "a match", timeout)
        except AssertionError as error:
            raise AssertionError(f"no {pattern!r}: {error}\nstdout: {self.stdout[-2000:]}\n"
                                 f"stderr: {self.stderr[-4000:]}") from None

    def wait_stdout(self, pattern: str, count: int = 1, timeout: float = PATIENCE) -> re.Match[str]:
        """Waits for the `count`th match of a regular expression."""
        return self._wait_text(self._out, pattern, count, timeout)

    def wait_stderr(self, pattern: str, count: int = 1, timeout: float = PATIENCE) -> re.Match[str]:
        return self._wait_text(self._err, pattern, count, timeout)

    def wait(self, status: int | None = 0, timeout: float = PATIENCE) -> Result:
        """Waits for the end, and checks the status unless `status` is None."""
        ending = wait_for(self._ending, f"{' '.join(self.argv)} to end", timeout)
        code = ending.si_status if ending.si_code == os.CLD_EXITED else -ending.si_status
        return Result(self.argv, code, self._out.read_bytes(), self.stderr).expect(status)

    def interrupt(self, status: int | None = 0) -> Result:
        self.signal(signal.SIGINT)
        return self.wait(status)

    def close(self) -> None:
        """Kills what is left of the group."""
        if self._child.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.close_stdin()
            self._child.wait(PATIENCE)
