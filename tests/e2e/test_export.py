"""`export`: what each format holds, and how an output file comes to be."""
import gzip
import json
import os
import random
import resource
import signal
import subprocess
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest
from fxt_builder import BLOCKED, COUNTER, INSTANT, RUNNING, Builder
from harness import compile_program, need_namespaces, need_tool, shared_data, wait_for
from harness.programs import sqlite_program
from puppetry import puppet, script
from scheduling import by_tid
from test_report import CALLS, FIGURES, build, figures
from viewer import Browser

SLICES = "select name, ts, dur, depth from slice order by ts, depth"


def random_calls(generator, start, end, depth=0):
    """Nested calls, with many equal times."""
    while depth < 5 and start <= end and generator.random() < (0.8 if depth else 0.999):
        stop = min(end, start + generator.choice([0, 1, 2, 5, 30]))
        yield f"f{generator.randrange(9)}", start, stop, depth
        if stop > start + 1:
            yield from random_calls(generator, start + generator.randrange(2), stop - 1, depth + 1)
        start = stop + generator.randrange(2)


@pytest.mark.parametrize("name", ["out.fxt", "out.fxt.gz", "out.json"])
def test_perfetto_nests_calls_with_equal_times(rv, name):
    calls = list(random_calls(random.Random(1), 0, 5000))
    build([call[:3] for call in calls]).save(rv.dir)
    rv("export", "-o", name)
    found = rv.perfetto("select name, ts, ts + dur, depth from slice where dur > 0", name)
    assert len(calls) > 1000
    assert sorted(found) == sorted([*map(str, call)] for call in calls if call[2] > call[1])


@pytest.mark.parametrize("name", ["out.fxt", "out.json"])
def test_perfetto_shows_marks_instants_and_counters(rv, name):
    trace = build()
    trace.event(INSTANT, "mark", 450, number=-3)
    trace.event(COUNTER, "queue", 450, 1, length=7)
    trace.save(rv.dir)
    rv("export", "--from", "320ns", "--to", "510ns", "-o", name)
    rows = rv.perfetto("""select s.name || ' ' || replace(key, 'args.', ''), display_value
        from slice s join args using (arg_set_id) where s.name in ('leaf', 'main', 'mark')
        union select 'counter', cast(value as int) from counter""", name)
    assert dict(rows) == {"leaf inferred": "true", "main inferred": "true", "counter": "7",
                          "main unfinished": "true", "mark number": "-3"}


def test_perfetto_shows_states_and_wakers(rv):
    trace = build([("wait", 0, 900), ("work", 0, 900, 2)])
    trace.switch(10, 0, 0, RUNNING, 1)
    trace.switch(100, 0, 1, BLOCKED, 2)
    trace.wakeup(500, 0, 1, waker=2)
    trace.switch(600, 0, 2, RUNNING, 1)
    trace.switch(900, 0, 1, BLOCKED, 0)
    trace.save(rv.dir)
    rv("export", "-o", "out.fxt")
    rv.perfetto_check("out.fxt")
    assert rv.perfetto("""select state, ts, dur, waker.name from thread_state s
        join thread t using (utid) left join thread waker on waker.utid = waker_utid
        where t.tid = 1 and dur > 0 order by ts""", "out.fxt") == [
        ["Running", "10", "90", "NULL"], ["S", "100", "400", "NULL"],
        ["R", "500", "100", "second"], ["Running", "600", "300", "NULL"]]

    rv("export", "--thread", "first", "-o", "one.fxt")
    assert rv.perfetto("""select name from sched join thread using (utid)
        where ts = 100""", "one.fxt") == [["(not recorded)"]]


def test_a_recordings_states_lie_beside_its_calls(rv):
    rv("run", "--", compile_program("planted.c"), "sleep")
    if rv.report()["notes"]["states"] == "none":
        pytest.skip("thread states cannot be recorded here")
    rv.perfetto_check()
    (asleep_ns,), = rv.perfetto("""select max(s.dur) from thread_state s
        join thread_track t using (utid) join slice c on c.track_id = t.id
        where c.name = 'usleep' and state = 'S' and s.ts between c.ts and c.ts + c.dur""")
    assert int(asleep_ns) > 30 * 10**6


def test_an_archives_states_survive_and_reach_perfetto(rv):
    archive = shared_data("schedviz/test.tar.gz")
    rv("export", archive, "-o", "out.fxt")
    assert rv.report("out.fxt")["threads"] == rv.report(archive)["threads"]
    assert rv.perfetto("select count(*), sum(end_state = 'D') from sched", "out.fxt") == [
        ["15056", "524"]]
    lines = rv("export", archive, "--format", "folded").stdout.splitlines()
    assert 2.0e9 < sum(int(line.rsplit(" ", 1)[1]) for line in lines) <= 2009150555


@pytest.mark.parametrize("source, part", [
    ("schedviz/test.tar.gz", ["--from", "500ms", "--to", "520ms"]),
    ("lisa/trace.dat.gz", ["--from", "200ms", "--to", "420ms"])])
def test_a_range_of_states_reports_the_same_when_exported(rv, source, part):
    rv("export", shared_data(source), *part, "-o", "out.fxt")
    ours, theirs = rv.report("out.fxt"), rv.report(shared_data(source), *part)
    assert ours["duration_ns"] == theirs["duration_ns"]
    assert sum(cpu["wait_ns"] for cpu in ours["cpus"]) > 0
    for key in "wakeup_latency", "cpus", "utilisation":
        assert ours[key] == theirs[key]
    # Only the events after the range tell of a thread that has had none before.
    early = rv.report(shared_data(source), "--to", part[-1])["threads"]
    seen = [row["tid"] for row in early if row["run_ns"] or row["wait_ns"]]
    assert [by_tid(ours)[tid] for tid in seen] == [by_tid(theirs)[tid] for tid in seen]


def test_a_thread_reports_the_same_when_exported_and_takes_no_stranger_along(rv):
    archive = shared_data("schedviz/test.tar.gz")
    rv("export", archive, "--thread", 430, "-o", "one.fxt")
    ours, theirs = rv.report("one.fxt"), rv.report(archive, "--thread", 430)
    for key in "threads", "wakeup_latency":
        assert ours[key] == theirs[key]
    assert rv.report("one.fxt", "--thread", 430)["events"] == theirs["events"]
    assert "privilege" not in rv("report", "one.fxt").stdout
    wakers = {pair["waker"]["tid"] for pair in theirs["wakers"] if pair["waker"]}
    assert set(by_tid(rv.report("one.fxt", "--thread", "*"))) <= wakers | {430}


def test_a_threads_unknown_time_stays_unknown_when_exported(rv):
    """A switch from 2 to 3 is missing, and 1 may have run there."""
    trace = Builder()
    for tid, name in enumerate(["first", "second", "third"], 1):
        trace.thread(tid, name)
    trace.switch(100, 0, 1, RUNNING, 2)
    trace.switch(500, 0, 3, BLOCKED, 2)
    trace.switch(900, 0, 2, BLOCKED, 1)
    trace.save(rv.dir)
    rv("export", "--thread", "first", "-o", "one.fxt")
    [row] = rv.report("one.fxt")["threads"]
    assert (row["wait_ns"], row["unknown_ns"]) == (0, 800)
    links = [rv.report(*part)["scheduler"]["broken_links"] for part in ([], ["--to", "300ns"])]
    assert links == [1, 0]


def test_wakeups_alone_make_no_states(rv):
    trace = Builder()
    trace.thread(1, "first")
    trace.thread(2, "second")
    for time in 100, 500, 900:
        trace.wakeup(time, 0, 1, waker=2)
    trace.save(rv.dir)
    assert [row["unknown_ns"] for row in rv.report()["threads"]] == [800, 800]
    assert "no sched_switch events" in rv("report").stdout


def test_a_part_keeps_only_its_own_hits(rv):
    rv("run", "--trigger", "handle>20ms", puppet(), input=script("thread 50"))
    [hit] = rv.report()["notes"]["hits"]
    for tid, hits in (hit["tid"], [hit]), (hit["pid"], []):
        rv("export", "--thread", tid, "-o", "part.fxt")
        assert rv.report("part.fxt")["notes"]["hits"] == hits


def test_a_profile_without_calls_is_empty(rv):
    trace = build()
    trace.switch(100, 0, 2, RUNNING, 1)
    trace.switch(900, 0, 1, RUNNING, 2)
    trace.save(rv.dir)
    result = rv("export", "--min-duration", "1s", "--format", "folded")
    assert result.stdout == "" and "the profile is empty" in result.stderr


def test_no_name_steers_a_terminal(rv):
    build([("a\u009b2J\u202eb", 0, 10)]).save(rv.dir)
    for words in ["report"], *(["export", "--format", name] for name in ("json", "folded", "flat")):
        text = rv(*words).stdout
        assert "2J" in text and "\u009b" not in text and "\u202e" not in text


def test_an_output_is_not_for_everybody_to_write(rv):
    build().save(rv.dir)
    rv.command("sh", "-c", f"umask 0; {rv.binary} export -o out.json")
    assert (rv.dir / "out.json").stat().st_mode & 0o777 == 0o664


def test_samples_become_a_timeline(rv):
    samples = shared_data("magic-trace/c_demo_sampling.perf")
    rv("export", samples, "-o", "out.fxt")
    assert rv.report("out.fxt")["functions"] == rv.report(samples)["functions"]
    counts = rv.perfetto_check("out.fxt")
    assert counts["slice"] > 100 and counts["unfinished"] == 0


def test_min_duration_leaves_time_with_the_caller(rv):
    build().save(rv.dir)
    assert "left out 2" in rv("export", "--min-duration", "41ns", "-o", "thin.fxt").stderr
    assert figures(rv.report("thin.fxt")) == {
        "main": (1, 1000, 300), "walk": (2, 500, 500), "leaf": (1, 200, 200)}


def test_a_trace_too_large_for_perfetto_says_so(rv):
    recorded = rv("run", "--full-execution", "--no-sched", "--", sqlite_program(), 10_000)
    assert "too large for Perfetto" in recorded.stderr
    assert "too many for Perfetto" in rv("export", "-o", "/dev/null").stderr
    assert "Perfetto" not in rv("export", "--min-duration", "1us", "-o", "/dev/null").stderr


def test_folded_and_flat_lines(rv):
    build([(name, start * 1000, end * 1000) for name, start, end in CALLS]).save(rv.dir)
    assert rv("export", "--format", "folded").stdout.splitlines() == [
        "main 300000", "main;walk 190000", "main;walk;walk 260000", "main;walk;walk;leaf 40000",
        "main;walk;leaf 10000", "main;leaf 200000"]
    assert rv("export", "--format", "flat").stdout == (
        "0000000450\twalk\n0000000300\tmain\n0000000250\tleaf\n")


def test_go_reads_the_pprof_file(rv):
    build().save(rv.dir)
    rv("export", "-o", "out.pb.gz")
    top = rv.command(need_tool("go"), "tool", "pprof", "-symbolize=none", "-unit=ns", "-top",
                     "out.pb.gz").stdout
    rows = [line.split() for line in top.splitlines()[-3:]]
    assert {row[5]: (row[3], row[0]) for row in rows} == {
        name: (f"{total}ns", f"{own}ns") for name, (_, total, own) in FIGURES.items()}


def test_the_flame_graph_zooms_and_searches(rv):
    build().save(rv.dir)
    rv("export", "-o", "flame.svg")
    shown, width = "#frames > svg:not(.hidden)", "parseFloat(e.getAttribute('width'))"
    with Browser() as page:
        page.reset()
        page("visit", (rv.dir / "flame.svg").as_uri())
        assert page.each(shown, width) == [100, 100, 50, 30, 4, 1, 20]
        page("click", "#frames > svg[data-ns='500'] rect")
        assert page.each(shown, width) == [100, 100, 100, 60, 8, 2]
        page("evaluate", "window.prompt = () => 'WALK'; undefined")
        page("keyboard.press", "/")
        assert page.each("#matched") == ["WALK: 50.0%"] and len(page.each(".found")) == 2
        page("keyboard.press", "Escape")
        assert len(page.each(shown)) == 7 and not page.each(".found")


def test_names_stay_text(rv):
    name = b"</title><script>&]]>\"';\n\x01\xff\xef\xbf\xbf"
    build([(name, 0, 5)]).save(rv.dir)
    picture = ElementTree.fromstring(rv("export", "--format", "svg").raw_stdout)
    assert len(picture.findall(".//{*}script")) == 1
    assert picture.findall(".//{*}svg/{*}text")[-1].text.startswith("</title><script>&]]>")
    events = json.loads(rv("export", "--format", "json").raw_stdout)["traceEvents"]
    assert events[1]["name"].startswith("</title><script>&]]>\"';\n\x01\\xff")
    line, = rv("export", "--format", "folded").stdout.splitlines()
    assert ";" not in line


def test_very_deep_stacks_keep_their_time(rv):
    build([("down", i, 6000 - i) for i in range(2999)] + [("tip", 2999, 3001)]).save(rv.dir)
    result = rv("export", "--format", "folded")
    lines = result.stdout.splitlines()
    assert sum(int(line.rsplit(" ", 1)[1]) for line in lines) == 6000
    assert lines[-1].endswith("down;tip 2") and "deeper than 1024" in result.stderr


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_previous_file_becomes_old(rv):
    build().save(rv.dir)
    (rv.dir / "sub").mkdir()
    (rv.dir / "sub/out.folded").write_text("previous")
    (rv.dir / "sub/out.folded").chmod(0o600)
    (rv.dir / "link.folded").symlink_to("sub/out.folded")
    rv("export", "-o", "link.folded")
    found = files(rv.dir / "sub")
    assert found.pop("out.folded.old") == b"previous" and list(found) == ["out.folded"]
    assert (rv.dir / "link.folded").is_symlink()
    assert (rv.dir / "sub/out.folded").stat().st_mode & 0o777 == 0o600


def test_compression_follows_the_suffix(rv):
    build().save(rv.dir)
    plain = rv("export", "-o", "-").raw_stdout
    for name in "a.fxt.gz", "a.fxt.zst":
        rv("export", "-o", name)
        assert figures(rv.report(name)) == FIGURES
    assert gzip.decompress((rv.dir / "a.fxt.gz").read_bytes()) == plain
    assert rv.command(need_tool("zstd"), "-dc", "a.fxt.zst").raw_stdout == plain


def test_devices_and_fifos_are_written_in_place(rv):
    build().save(rv.dir)
    os.mkfifo(rv.dir / "fifo")
    reader = rv.start_command("cat", "fifo")
    rv("export", "--format", "flat", "-o", "fifo")
    reader.wait_stdout("walk")
    rv("export", "-o", "/dev/null")
    with open(rv.dir / "redirected", "wb") as redirected:
        rv("export", "--format", "flat", "-o", "/dev/stdout", stdout=redirected)
    assert set(files(rv.dir)) == {"trace.fxt", "redirected"}
    assert b"walk" in files(rv.dir)["redirected"]
    assert "No space left" in rv("export", "-o", "/dev/full", status=1).stderr


@pytest.fixture
def large(rv):
    """A trace of a few megabytes, and a file in the way of the output."""
    rv("run", "--", compile_program("planted.c"), "nothing", 5000)
    (rv.dir / "out.fxt").write_text("previous")
    return files(rv.dir)


def test_a_size_limit_leaves_the_previous_file(rv, large):
    result = rv("export", "-o", "out.fxt", status=1,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600000, 600000)))
    assert "ulimit -f" in result.stderr and files(rv.dir) == large


def with_own_mounts(rv, script):
    return rv.command(*need_namespaces(), "sh", "-ec", script, rv.binary)


def test_a_full_disk_leaves_the_previous_file(rv, large):
    result = with_own_mounts(rv, """mkdir disk; mount -t tmpfs -o size=1m none disk; cp out.fxt disk
        "$0" export -o disk/out.fxt || ls -A disk; cat disk/out.fxt""")
    assert result.stdout == "out.fxt\nprevious" and "free some space" in result.stderr


def test_a_file_that_cannot_be_linked_is_copied(rv, large):
    with_own_mounts(rv, 'mount -t tmpfs none /proc; "$0" export -o out.fxt')
    found = files(rv.dir)
    assert found.pop("out.fxt.old") == b"previous" and set(found) == set(large)
    rv("export", "-o", "linked.fxt")
    assert found["out.fxt"] == (rv.dir / "linked.fxt").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_while_writing_leaves_the_previous_file(rv, large, number):
    with subprocess.Popen([rv.binary, "export", "-", "-o", "out.fxt"], cwd=rv.dir,
                          stdin=subprocess.PIPE,
                          preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as child:
        child.stdin.write(large["trace.fxt"][:-1000])
        child.stdin.flush()
        descriptors = f"/proc/{child.pid}/fd/"
        wait_for(lambda: any(os.stat(descriptors + name).st_size > 100000
                             for name in os.listdir(descriptors) if int(name) > 2), "some output")
        child.send_signal(number)
        assert child.wait() == -number
    assert files(rv.dir) == large


def test_a_reader_may_leave(rv, large):
    result = rv.command("bash", "-o", "pipefail", "-c", '"$0" export -o - | head -c 8', rv.binary)
    assert len(result.raw_stdout) == 8 and not result.stderr


def test_a_missing_folder_is_not_taken_for_a_reader_that_left(rv):
    archive = Path(__file__).parents[1] / "stored/0.1.0/scheduler.tar.gz"
    result = rv("export", "--format", "schedviz", archive, env={"TMPDIR": "absent"}, status=1)
    assert "TMPDIR" in result.stderr


@pytest.mark.parametrize("words, status, message", [
    ([], 2, "say where to write"),
    (["--format", "pdf"], 2, "there is no format 'pdf'; the formats are"),
    (["-o", "absent/out.fxt"], 1, "make its folder first"),
    (["-o", "."], 1, "Is a directory"),
    (["-o", "/out.fxt"], 1, "Permission denied"),
])
def test_bad_outputs(rv_user, words, status, message):
    Builder().save(rv_user.dir)
    assert message in rv_user("export", *words, status=status).stderr
