"""What /proc says of a process that a test started."""
import hashlib
import os
import re
import signal
from pathlib import Path

from .processes import wait_for


def status(pid: int, field: str) -> str:
    """The first word of a line of its status file, or "" if the process or the line is gone."""
    try:
        text = Path(f"/proc/{pid}/status").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""
    line = re.search(rf"^{field}:\s*(\S+)", text, re.MULTILINE)
    return line[1] if line else ""


def tracer(pid: int) -> int:
    return int(status(pid, "TracerPid") or 0)


def threads(pid: int) -> list[int]:
    return [int(name) for name in os.listdir(f"/proc/{pid}/task")]


def children(pid: int) -> list[int]:
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def descriptors(pid: int) -> list[str]:
    return sorted(os.listdir(f"/proc/{pid}/fd"))


def mappings(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/maps").read_text().splitlines()


def code_digests(pid: int) -> dict[str, str]:
    """A digest of the present bytes of each executable mapping of a real file."""
    digests = {}
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in mappings(pid):
            if found := re.match(r"(\w+)-(\w+) r-x. \S+ \S+ \d+ +/(?!memfd:)", line):
                start, end = int(found[1], 16), int(found[2], 16)
                code = os.pread(memory.fileno(), end - start, start)
                digests[found[0]] = hashlib.sha256(code).hexdigest()
    return digests


def wait_untraced(pid: int) -> None:
    wait_for(lambda: not any(map(tracer, threads(pid))), f"the tracer to let go of {pid}")


def kill_tracer(pid: int) -> None:
    """Sends SIGKILL to the rearview process that holds `pid`, if one does."""
    try:
        if keeper := tracer(pid):
            handle = os.pidfd_open(keeper)
            try:
                if tracer(pid) == keeper:
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
            finally:
                os.close(handle)
    except ProcessLookupError:
        pass
