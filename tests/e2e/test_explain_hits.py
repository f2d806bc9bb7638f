"""`explain` of a trigger's hit, where the trace holds less or more than that one call."""
import json

import pytest
from harness import compile_program
from puppetry import need_breakpoints, puppet, run_puppet, script

MS = 1_000_000


def explain(rv, *words):
    return json.loads(rv("explain", "--json", *words).stdout)


@pytest.fixture
def overlapping(rv):
    """A slow call is made, and has its snapshot, in the middle of a slower one."""
    (rv.dir / "overlap.c").write_text("""
        #include <pthread.h>
        #include <poll.h>
        #include <unistd.h>
        __attribute__((noinline)) void *handle(void *ms)
        { poll(&(struct pollfd){ 0, POLLIN }, 1, (long)ms); return ms; }
        int main() {
            for (int i = 0; i < 20; i++) handle(0);
            pthread_t thread;
            pthread_create(&thread, 0, handle, (void *)-1);
            usleep(100000);
            handle((void *)150);
            pthread_join(thread, 0);
        }
    """)
    program = compile_program(rv.dir / "overlap.c", flags="-O0")
    tracer = rv.start("run", "--trigger", "handle>100ms", "--slowest", 2, program)
    tracer.wait_stderr(r"^\[ Snapshot taken")
    tracer.send("\n")
    tracer.wait()
    first, second = sorted(rv.report()["notes"]["hits"], key=lambda hit: hit["snapshot"])
    assert (first["snapshot"], second["snapshot"]) == (1, 2)
    return first, second


def test_a_snapshot_is_explained_by_its_own_hit(rv, overlapping):
    first, _ = overlapping
    assert explain(rv, "--snapshot", 1)["tid"] == first["tid"]
    rv("export", "--snapshot", 1, "-o", "one.fxt")
    assert rv.report("one.fxt")["notes"]["hits"] == [first]


def test_another_hit_is_no_typical_call(rv, overlapping):
    rv("export", "--snapshot", 2, "-o", "two.fxt")
    assert explain(rv, "two.fxt")["usual_ns"] < 10 * MS


def test_a_stack_from_an_old_sample_says_so(rv):
    need_breakpoints(rv)
    program = run_puppet(rv, "--source=sample", "--trigger", "handle>200ms")
    program.do("spin 1 30")
    program.block(2)
    text = program.process.wait_stderr(r"(?s)Where each thread was.*^Next").group()
    assert "last sampled" in text
    [thread] = explain(rv)["stacks"]
    assert thread["sample_age_ns"] > 200 * MS and thread["state"] in ("blocked", "unknown")


def test_a_filter_is_blamed_for_what_it_leaves_out(rv):
    rv("run", "--trigger", "handle>100ms", "--filter", "(submit reply)", puppet(),
       input=script("submit 1", "reply 1", "sleep 2 150"))
    result = explain(rv)
    assert result["cut_by"] == "filter" and result["duration_ns"] >= 150 * MS
    assert "--filter has left out" in result["notes"][0]
    assert not any("--snapshot-size" in note for note in result["notes"])


@pytest.mark.parametrize("edge", ["--from", "--to"])
def test_a_cut_through_the_hit_is_no_stuck_call_and_no_short_ring(rv, edge):
    rv("run", "--trigger", "handle>100ms", puppet(), input=script("quick 5", "sleep 2 150"))
    [hit] = rv.report()["notes"]["hits"]
    rv("export", edge, f"{hit['time_ns'] + 75 * MS}ns", "-o", "part.fxt")
    result = explain(rv, "part.fxt")
    assert (result["duration_ns"], result["unfinished"]) == (hit["duration_ns"], False)
    assert "wider --from and --to" in result["notes"][0]
    assert not any("--snapshot-size" in note for note in result["notes"])
