"""Seeded random call trees survive being recorded, written and read."""
from collections import Counter, defaultdict

import pytest

from harness import THOROUGH, compile_program

MODES = [[], ["--full-execution"], ["--full-execution", "--working-directory", "raw"]]


def traced_calls(trace):
    calls = defaultdict(list)
    for span in trace.spans:
        if span.name.startswith("node_"):
            depth = sum(name.startswith("node_") for name in span.path) - 1
            calls[span.tid].append((depth, span.name))
    return calls


@pytest.mark.parametrize("seed", range(60 if THOROUGH else 3))
def test_a_random_tree_comes_back(rv, seed):
    printed = rv("run", *MODES[seed % len(MODES)], "--only", "@random_calls", "--",
                 compile_program("random_calls.c"), seed).stdout
    made = defaultdict(list)
    for tid, depth, name in map(str.split, printed.splitlines()):
        made[int(tid)].append((int(depth), name))
    assert len(made) == 3 and all(len(calls) > 200 for calls in made.values())
    assert traced_calls(rv.trace()) == made

    rv("export", "-o", "again.fxt.gz")
    assert traced_calls(rv.trace("again.fxt.gz")) == made
    counts = {row["name"]: row["calls"] for row in rv.report("again.fxt.gz")["functions"]
              if row["name"].startswith("node_")}
    assert counts == Counter(name for calls in made.values() for _, name in calls)
