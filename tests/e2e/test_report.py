"""`report`, on traces whose right answers are known or come from Perfetto."""
import gzip
import json
import struct

import pytest
from fxt_builder import BEGIN, COUNTER, END, INSTANT, Builder
from harness import compile_program, shared_data

CALLS = [("main", 0, 1000), ("walk", 100, 600), ("walk", 200, 500), ("leaf", 300, 340),
         ("leaf", 520, 530), ("leaf", 700, 900)]
FIGURES = {"main": (1, 1000, 300), "walk": (2, 500, 450), "leaf": (3, 250, 250)}


def build(calls=CALLS):
    trace = Builder()
    trace.thread(1, "first")
    trace.thread(2, "second")
    for call in calls:
        trace.call(*call)
    return trace


def figures(report):
    return {row["name"]: (row["calls"], row["total_ns"], row["self_ns"])
            for row in report["functions"]}


@pytest.mark.parametrize("order", ["parents first", "children first", "edges", "edges reversed"])
@pytest.mark.parametrize("rewritten", [False, True])
def test_any_order_of_records_gives_the_same_figures(rv, order, rewritten):
    trace = build({"parents first": CALLS, "children first": CALLS[::-1]}.get(order, []))
    if order.startswith("edges"):
        edges = [(start, BEGIN, name) for name, start, _ in CALLS]
        edges += [(end, END, "") for _, _, end in CALLS]
        for time, kind, name in sorted(edges, reverse=order.endswith("reversed")):
            trace.event(kind, name, time)
    trace.save(rv.dir)
    if rewritten:
        rv("export", "-o", "trace.fxt")
    report = rv.report()
    assert figures(report) == FIGURES
    assert (report["duration_ns"], report["lost_events"], report["warnings"]) == (1000, 0, [])
    leaf = report["functions"][-1]
    assert [leaf[key] for key in ("p50_ns", "p99_ns", "p999_ns", "max_ns")] == [40, 200, 200, 200]


def test_a_child_that_starts_with_its_parent_stays_inside(rv):
    build([("child", 5, 10), ("parent", 5, 50), ("next", 50, 60)]).save(rv.dir)
    tree = rv.report("--tree")["tree"]
    assert [(row["name"], row["depth"]) for row in tree] == [
        ("parent", 0), ("child", 1), ("next", 0)]


def test_each_provider_has_its_own_tick_rate_and_strings(rv):
    trace = build([])
    for number, rate, name in (1, 2 * 10**9, "fast"), (2, 10**6, "slow"):
        trace.provider(number, rate)
        trace.string(1, name)
    trace.call(1, 10**9, 10**9 + 3, tid=2)
    trace.record(2 << 16 | 1 << 20)
    trace.call(1, 2 * 10**12, 2 * 10**12 + 80)
    report = rv.report(trace.save(rv.dir))
    assert figures(report) == {"slow": (1, 3000, 3000), "fast": (1, 40, 40)}
    assert report["duration_ns"] == 3000


def test_records_that_are_not_calls_do_no_harm(rv):
    trace = build(CALLS[:3])
    trace.event(INSTANT, "mark", 150, number=-3)
    trace.event(COUNTER, "depth", 150, 1, value=7)
    trace.event(END, "stray", 0, tid=2)
    trace.record(12, bytes(16))
    trace.data += struct.pack("<Q", 15 | 50001 << 4) + b"\x44" * 400000
    for call in CALLS[3:]:
        trace.call(*call)
    trace.data += bytes(300000)
    report = rv.report(trace.save(rv.dir))
    assert (figures(report), report["warnings"]) == (FIGURES, [])


def test_overlapping_and_unfinished_spans_are_marked(rv):
    trace = build([("outer", 0, 100), ("late", 50, 200)])
    trace.event(BEGIN, "open", 120, tid=2)
    report = rv.report(trace.save(rv.dir))
    assert {row["name"]: (row["total_ns"], row["inferred"]) for row in report["functions"]} == {
        "outer": (100, 0), "late": (50, 1), "open": (80, 1)}
    assert "shortened" in report["warnings"][0]


def test_another_producers_trace_agrees_with_perfetto(rv):
    path = shared_data("fxt/richiesams-trace.fxt")
    report = rv.report("--tree", path)
    assert (report["calls"], len(report["functions"]), report["duration_ns"]) == (
        17296, 857, 329913)
    assert max(row["depth"] for row in report["tree"]) == 25
    assert sum(row["total_ns"] for row in report["tree"]) == 4020886
    theirs = rv.perfetto("select name, count(*), max(dur) from slice group by name", path)
    assert {(row["name"], str(row["calls"]), str(row["max_ns"]))
            for row in report["functions"]} == set(map(tuple, theirs))


def test_a_range_cuts_calls_at_its_edges(rv):
    build().save(rv.dir)
    report = rv.report("--from", "320ns", "--to", "800ns")
    assert figures(report) == {"main": (1, 480, 100), "walk": (2, 280, 250), "leaf": (3, 130, 130)}
    assert report["duration_ns"] == 480
    assert [row["inferred"] for row in report["functions"]] == [2, 2, 1]


@pytest.mark.parametrize("thread", ["2", "second", "sec*", "2,second"])
def test_threads_are_picked_by_id_or_name(rv, thread):
    data = build([*CALLS, ("other", 10, 30, 2)]).data
    report = json.loads(rv("report", "--json", "--thread", thread, "-", input=data).stdout)
    assert figures(report) == {"other": (1, 20, 20)}
    assert [row["tid"] for row in report["threads"]] == [2]


def test_sorting_and_top(rv):
    build().save(rv.dir)
    orders = {"self": "walk main leaf", "total": "main walk leaf", "name": "leaf main walk",
              "calls": "leaf walk main", "p99.9": "main walk leaf"}
    for key, names in orders.items():
        assert [row["name"] for row in rv.report("--sort", key)["functions"]] == names.split()
    assert len(rv.report("--top", 2)["functions"]) == 2
    assert "and 1 more function" in rv("report", "--top", 2).stdout


def test_one_function_in_detail(rv):
    build().save(rv.dir)
    leaf = rv.report("--function", "leaf")["function"]
    assert [(row["name"], row["calls"], row["total_ns"]) for row in leaf["callers"]] == [
        ("main", 1, 200), ("walk", 2, 50)]
    assert [(row["start_ns"], row["duration_ns"]) for row in leaf["slowest"]] == [
        (700, 200), (300, 40), (520, 10)]
    assert {row["from_ns"]: row["calls"] for row in leaf["histogram"]} == {
        8: 1, 16: 0, 32: 1, 64: 0, 128: 1}
    walk = rv.report("--function", "walk", "--tree")
    assert {row["name"]: row["total_ns"] for row in walk["function"]["callees"]} == {
        "leaf": 50, "walk": 0}
    assert [(row["name"], row["depth"], row["total_ns"]) for row in walk["tree"]] == [
        ("walk", 0, 500), ("walk", 1, 300), ("leaf", 2, 40), ("leaf", 1, 10)]
    assert "CALLED FROM" in rv("report", "--function", "leaf").stdout


def test_diff(rv):
    build().save(rv.dir, "old.fxt")
    build([("main", 0, 1000), ("leaf", 100, 950), ("new", 960, 970)]).save(rv.dir)
    diff = rv.report("--diff", "old.fxt")["diff"]
    assert [(row["name"], row["change_self_ns"], row["change_calls"]) for row in diff] == [
        ("leaf", 600, -2), ("walk", -450, -2), ("main", -160, 0), ("new", 10, 1)]
    assert "+600 ns" in rv("report", "--diff", "old.fxt").stdout
    assert "--diff absent: cannot open" in rv("report", "--diff", "absent", status=1).stderr


def test_samples_are_counted_once_for_each_function(rv):
    report = rv.report(shared_data("magic-trace/c_demo_sampling.perf"))
    assert (report["samples"], report["calls"]) == (530, 0)
    assert sum(row["self_samples"] for row in report["functions"]) <= 530
    assert 265 < max(row["samples"] for row in report["functions"]) <= 530


def test_a_snapshot_is_a_range(rv):
    rv("run", "--trigger", "respond", "--max-snapshots", 2, "--",
       compile_program("planted.c"), "nothing", 20000)
    first = rv.report()["notes"]["snapshots"][0]
    part = rv.report("--snapshot", 1)
    assert part["from_ns"] == first["from_ns"]
    assert abs(part["duration_ns"] - (first["to_ns"] - first["from_ns"])) <= 1
    assert "has no snapshot 9" in rv("report", "--snapshot", 9, status=1).stderr


def test_names_stay_text(rv):
    build([(b"\x1b[2J\xff\n\xc2\x9b", 0, 5)]).save(rv.dir)
    for words in [], ["--tree"], ["--json"], ["--diff", "trace.fxt"]:
        output = rv("report", *words).raw_stdout.decode()
        assert "\x1b" not in output and "\x9b" not in output and "[2J" in output


def test_a_cut_trace_is_read_up_to_the_cut(rv):
    data = build([(f"f{i}", 10 * i, 10 * i + 5) for i in range(5000)]).data
    for cut in data[:len(data) // 2 + 3], gzip.compress(data)[:20000]:
        result = rv("report", "--json", "-", input=cut)
        assert 1000 < json.loads(result.stdout)["calls"] < 5000
        assert result.stderr.count("cut short") == 1


@pytest.mark.parametrize("words, status, message", [
    (["absent.fxt"], 1, "cannot open absent.fxt: No such file"),
    (["empty"], 1, "empty is empty"),
    (["text"], 1, "text is not a trace in a format that rearview reads"),
    (["bad.gz"], 1, "gzip data is damaged"),
    (["."], 1, "is a folder"),
    (["--function", "laef"], 1, "did you mean leaf?"),
    (["--thread", "9"], 1, 'no thread \'9\'; it has 1 "first", 2 "second"'),
    (["--from", "2s", "--to", "1s"], 2, "--from (2.00 s) must come before --to"),
    (["--sort", "size"], 2, "self"),
])
def test_bad_input(rv, words, status, message):
    build().save(rv.dir)
    (rv.dir / "empty").touch()
    (rv.dir / "text").write_text("Dear reader,\n")
    (rv.dir / "bad.gz").write_bytes(gzip.compress(b"x")[:10] + b"\xff" * 99)
    result = rv("report", *words, status=status)
    assert message in result.stderr and not result.stdout


def test_without_a_trace_it_says_how_to_get_one(rv):
    assert "rearview run" in rv("report", status=1).stderr
