"""Perfetto's own reader finds exactly what the program did."""
import pytest

from harness import compile_program

SLICES = "slice join thread_track on track_id = thread_track.id join thread using (utid)"


@pytest.mark.parametrize("file", ["trace.fxt", "trace.fxt.gz"])
def test_slices_have_their_names_order_and_depths(rv, file):
    program = compile_program("breakers/compiled.c")
    only = ["main", "plain", "opens_with_branch", "leaf", "identity", "nothing"]
    rv("run", "-o", file, *(f"--only={name}@compiled" for name in only), "--", program, "plain")
    even = [("opens_with_branch", 2), ("leaf", 3), ("identity", 3), ("nothing", 2)]
    odd = [("opens_with_branch", 2), ("nothing", 2)]
    rows = rv.perfetto(f"""
        with top as (select ts, dur, depth from slice where name = 'main')
        select slice.name, slice.depth - top.depth from {SLICES}, top
        where slice.ts between top.ts and top.ts + top.dur and slice.depth >= top.depth
            and slice.name in {tuple(only)} and thread.name = 'compiled'
        order by slice.ts, slice.depth""", file)
    assert [(name, int(depth)) for name, depth in rows] == \
        [("main", 0), ("plain", 1)] + (even + odd) * 5


def test_every_span_and_its_time_arrive(rv):
    rv("run", "--", compile_program("breakers/threads.c"), "threads_return")
    assert rv.perfetto_check()["unfinished"] == 0
    rows = rv.perfetto("select name, count(*), sum(dur) from slice where name in "
                       "('leaf', 'worker', 'manager') group by name order by name")
    report = {row["name"]: str(row["total_ns"]) for row in rv.report()["functions"]}
    assert rows == [[name, str(calls), report[name]]
                    for name, calls in [("leaf", 8028), ("manager", 4), ("worker", 8)]]


@pytest.mark.parametrize("kind, count, processes", [("threads-at-once", 300, 1), ("forks", 5, 5)])
def test_threads_have_their_names_and_processes(rv, kind, count, processes):
    rv("run", "--", compile_program("crowds.c"), kind, count)
    rows = rv.perfetto(f"""
        select thread.name, count(*), upid from {SLICES}
        where slice.name = 'leaf'
            and slice.parent_id in (select id from slice where name = 'member')
        group by utid""")
    assert sorted(row[:2] for row in rows) == sorted([f"member {i}", "3"] for i in range(count))
    assert len({row[2] for row in rows}) == processes


def test_a_crash_leaves_a_trace_that_loads(rv):
    rv("run", "--", compile_program("last_moments.c"), "segfault", status=139)
    assert rv.perfetto_check()["unfinished"] == 0
    rows = rv.perfetto("select name from ancestor_slice("
                       "(select id from slice where name = 'end_here')) order by depth")
    assert rows[-2:] == [["main"], ["work"]]
