"""Exports, read back by speedscope (in Chromium) and by pprof-format."""
import json
import sys
from collections import Counter

import pytest

from harness import need_file, need_tool, shared_data
from harness.programs import sqlite_program
from made_trace import write_trace
from viewer import WEB, Browser

SELF_TIMES_OF_PPROF = """
const { Profile } = require("pprof-format");
const profile = Profile.decode(require("zlib").gunzipSync(require("fs").readFileSync(0)));
const text = index => profile.stringTable.strings[Number(index)];
const byId = (list, id) => list.find(entry => entry.id == id);
const column = profile.sampleType.findIndex(type => text(type.unit) === "nanoseconds");
const leaf = sample => byId(profile.location, sample.locationId[0]).line[0].functionId;
console.log(JSON.stringify(profile.sample.map(sample =>
    [text(byId(profile.function, leaf(sample)).name), Number(sample.value[column])])));
"""
# speedscope's table rounds, but the file that it saves has the profile as it understood it.
CATCH_SAVED_FILE = """new Promise(done => {
    URL.createObjectURL = blob => { blob.text().then(done); return "#"; };
    HTMLAnchorElement.prototype.click = () => {};
})"""
NANOSECONDS = {"none": 1, "nanoseconds": 1, "microseconds": 1000}
TRACES = ["fxt/richiesams-trace.fxt", "magic-trace/c_demo_sampling.perf"]


@pytest.fixture(scope="module")
def browser():
    with Browser() as chromium:
        yield chromium


def self_times(pairs):
    times = Counter()
    for name, ns in pairs:
        times[name] += ns
    return {name: round(ns) for name, ns in times.items() if round(ns)}


def reported(rv, trace):
    return self_times((row["name"], row["self_ns"]) for row in rv.report(trace)["functions"])


def speedscope_self_times(saved):
    frames = saved["shared"]["frames"]
    for profile in saved["profiles"]:
        stack, since = [], 0
        for event in profile["events"]:
            if stack:
                yield stack[-1], (event["at"] - since) * NANOSECONDS[profile["unit"]]
            since = event["at"]
            if event["type"] == "O":
                stack.append(frames[event["frame"]]["name"])
            else:
                stack.pop()


@pytest.mark.parametrize("trace", TRACES)
def test_pprof_format_reads_equal_self_times(rv, trace):
    need_file(WEB / "node_modules" / "pprof-format", "`npm ci` in web/")
    rv("export", shared_data(trace), "-o", "out.pprof")
    result = rv.command(need_tool("node"), "-e", SELF_TIMES_OF_PPROF, cwd=WEB,
                        input=(rv.dir / "out.pprof").read_bytes())
    assert self_times(json.loads(result.stdout)) == reported(rv, shared_data(trace))


def read_by_speedscope(rv, browser, name):
    (rv.dir / "ui").symlink_to(need_file(WEB / "node_modules" / "speedscope" / "dist" / "release",
                                         "`npm ci` in web/"))
    server = rv.start_command(sys.executable, "-um", "http.server", "--bind", "127.0.0.1", 0)
    url = server.wait_stdout(r"http://127\.0\.0\.1:\d+").group()
    browser.reset(800, 400)
    browser("visit", f"{url}/ui/index.html#profileURL={url}/{name}&view=sandwich")
    browser("waitForSelector", "text=Symbol Name")
    browser("evaluate", f"void (window.saved = {CATCH_SAVED_FILE})")
    browser("click", "text=Export")
    return self_times(speedscope_self_times(json.loads(browser("evaluate", "saved"))))


@pytest.mark.parametrize("trace, name", zip(TRACES, ["out.folded", "out.pprof"]))
def test_speedscope_reads_equal_self_times(rv, browser, trace, name):
    rv("export", shared_data(trace), "-o", name)
    assert read_by_speedscope(rv, browser, name) == reported(rv, shared_data(trace))


def test_speedscope_reads_the_json_of_a_recording(rv, browser):
    rv("run", "--no-sched", "--", sqlite_program(), 1)
    rv("export", "-o", "out.json")
    assert read_by_speedscope(rv, browser, "out.json") == reported(rv, "trace.fxt")


def test_speedscope_reads_the_json_of_branches(rv, browser):
    trace = shared_data("magic-trace/hello_world_userspace.perf")
    rv("export", trace, "-o", "out.json")
    assert read_by_speedscope(rv, browser, "out.json") == reported(rv, trace)


def test_speedscope_reads_the_json_of_samples_as_perfetto_does_the_fxt(rv, browser):
    # On a timeline a sample lasts until the next one, which is not quite its weight in `report`.
    for name in "out.json", "out.fxt":
        rv("export", shared_data("magic-trace/c_demo_sampling.perf"), "-o", name)
    rows = rv.perfetto("""select name, dur from slice union all
        select p.name, -c.dur from slice c join slice p on p.id = c.parent_id""", "out.fxt")
    assert read_by_speedscope(rv, browser, "out.json") == \
        self_times((name, int(ns)) for name, ns in rows) != {}


def test_speedscope_nests_calls_with_equal_times(rv, browser):
    # A call of no length, and one that begins just as its namesake and that one's caller end.
    calls = [(b"outer", 0, 100), (b"empty", 0, 0), (b"inner", 40, 60), (b"inner", 100, 7),
             (b"outer", 107, 50), (b"empty", 107, 0), (b"inner", 120, 37), (b"empty", 157, 0)]
    write_trace(rv.dir / "trace.fxt", {1: b"one"},
                [(1, name, 10**9 * second + start, ns)
                 for second in (0, 1, 60) for name, start, ns in calls])
    rv("export", "-o", "out.json")
    assert read_by_speedscope(rv, browser, "out.json") == {"outer": 3 * 53, "inner": 3 * 104}
