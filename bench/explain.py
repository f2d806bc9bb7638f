"""How often `explain`, left to pick the call, puts a planted cause first."""
import json
from typing import Any, Iterator

from planted import CAUSES, record
from support import Bench, Figure


def explanation(bench: Bench, cause: str) -> Any:
    record(bench, cause)
    return json.loads(bench("explain", "--json").stdout)


def run(bench: Bench) -> Iterator[Figure]:
    runs = max(bench.scaled(20), 1)
    record(bench, "nothing")
    has_wakers = bench.report()["notes"]["states"] == "ftrace"
    for name, expected in CAUSES.items():
        hits = 0
        for _ in range(runs):
            causes = explanation(bench, name)["causes"]
            hits += bool(causes) and expected.matches(causes[0], has_wakers)
        yield Figure(f"Planted cause first, of {runs} runs: {name}", 100 * hits / runs, "%",
                     at_least=95)
    quiet = sum(not explanation(bench, "nothing")["stands_out"] for _ in range(runs))
    yield Figure(f"Nothing stands out, of {runs} runs with nothing planted", 100 * quiet / runs,
                 "%", at_least=95)
