"""The causes that tests/programs/planted.c can plant, and what an explanation of each must say."""
from dataclasses import dataclass, field
from typing import Any

from harness import Workspace, compile_program


@dataclass
class Cause:
    kind: str
    function: str  # Somewhere on the path.
    # The thread behind it and a function on that thread's path, then the same for the one behind.
    chain: list[tuple[str, str]] = field(default_factory=list)

    def matches(self, cause: Any, with_chain: bool = True) -> bool:
        by = cause["by"]
        for name, function in self.chain if with_chain else []:
            if not by or by["name"] != name or function not in by["path"]:
                return False
            by = by["by"]
        return bool(cause["kind"] == self.kind and self.function in cause["path"])


CAUSES = {
    "work": Cause("cpu", "rebuild_index"),
    "calls": Cause("cpu", "check_token"),
    "mutex": Cause("blocked", "lookup", [("compactor", "merge_runs")]),
    "chain": Cause("blocked", "lookup",
                   [("compactor", "compact"), ("journalist", "flush_journal")]),
    "condition": Cause("blocked", "pthread_cond_wait", [("producer", "produce")]),
    "sleep": Cause("blocked", "usleep"),
    "fsync": Cause("blocked", "fsync"),
    "pipe": Cause("blocked", "ask_child", [("helper", "think")]),
    "hog": Cause("preempted", "give_way", [("backup", "compress_files")]),
    "faults": Cause("cpu", "fill_buffer"),
    "deadlock": Cause("blocked", "lookup"),
}


def record(rv: Workspace, cause: str, *options: str) -> None:
    program = rv.copy(compile_program("planted.c"))
    if cause != "deadlock":
        rv("run", *options, "--", program, cause)
        return
    tracer = rv.start("run", "--trigger", "handle_request>200ms", *options, "--", program, cause)
    tracer.wait_stderr("^Next:")
    tracer.interrupt(status=None)
