"""Exports, read back by speedscope (in Chromium) and by pprof-format."""
import json
import sys
from collections import Counter

import pytest

from harness import need_file, need_tool, shared_data
from harness.programs import sqlite_program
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
    # It guesses the order of begins and ends that have one time. A recording of calls has few
    # such; decoded Processor Trace has many, and there it guesses wrongly.
    rv("run", "--no-sched", "--", sqlite_program(), 1)
    rv("export", "-o", "out.json")
    assert read_by_speedscope(rv, browser, "out.json") == reported(rv, "trace.fxt")
