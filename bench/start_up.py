"""How much later a traced program reaches its first statement, without and with cached plans."""
import shutil
import time
from pathlib import Path
from typing import Iterator

from harness import need_tool
from support import Bench, Figure, best_of

# Each prints the wall clock in seconds.
PYTHON = ["/usr/bin/python3", "-c", "import time; print(time.time())"]
NODE = ["node", "-e", "console.log(Date.now() / 1000)"]


def delays(bench: Bench, command: list[str]) -> tuple[float, float]:
    cache = bench.dir / "plans"
    program = need_tool(command[0])
    # Extra certificates would have Node make many millions of calls before its first statement.
    env = {"XDG_CACHE_HOME": str(cache), "NODE_EXTRA_CA_CERTS": ""}

    def start(*prefix: str | Path) -> float:
        time.sleep(0.3)  # The kernel is still removing the last run's tracepoints.
        before = time.time()
        result = bench.command(*prefix, program, *command[1:], env=env)
        return float(result.stdout) - before

    def warm() -> float:
        return start(bench.binary, "run", "--")

    def cold() -> float:
        shutil.rmtree(cache, ignore_errors=True)
        return warm()

    plain, first, later = best_of(3, start, cold, warm)
    return first - plain, later - plain


def run(bench: Bench) -> Iterator[Figure]:
    first, later = delays(bench, PYTHON)
    yield Figure("CPython starts later by, the first time", first, "s", at_most=0.3)
    yield Figure("CPython starts later by, after that", later, "s", at_most=0.3)
    first, later = delays(bench, NODE)
    yield Figure("Node starts later by, the first time", first, "s", at_most=1.5)
    yield Figure("Node starts later by, after that", later, "s", at_most=0.3)
