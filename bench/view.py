"""The viewer on a real recording of 100 million calls, and beside Perfetto on 5 million."""
import http.client
import random
import re
import statistics
import time
from pathlib import Path
from typing import Iterator

from support import Bench, Figure, sqlite_workload
from viewer import Browser, Viewer

WORKLOAD_CALLS = 32e6
WIDTH, HEIGHT = 1920, 1080
VIEWPORTS = 300
# What the page asks for at that size, margins included, with the panels folded away.
VIEWPORT_ROWS = 54
VIEWPORT_PIXELS = 4096
PAN_SECONDS = 3

# Playwright's own waiting looks too seldom to time this.
UNTIL_DRAWN = """new Promise(done => {
    const look = () => document.querySelector("#timeline[aria-busy=false]")
        ? done() : setTimeout(look, 4);
    look();
})"""

COUNT_FRAMES = f"""new Promise(done => {{
    const times = [];
    const tick = now => {{
        times.push(now);
        if (now - times[0] < {PAN_SECONDS * 1000}) requestAnimationFrame(tick);
        else done((times.length - 1) * 1000 / (now - times[0]));
    }};
    requestAnimationFrame(tick);
}})"""


def record(bench: Bench, calls: float) -> Path:
    trace = bench.dir / "trace.fxt"
    bench("run", "--full-execution", "--no-sched", "-o", trace, "--",
          *sqlite_workload(bench.scale * calls / WORKLOAD_CALLS), timeout=600)
    return trace


def peak_bytes(pid: int) -> int:
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert match
    return int(match[1]) * 1024


def viewport_ms(viewer: Viewer) -> list[float]:
    """For each of many places and zooms, the time from request to last byte."""
    outline = viewer.api("trace")
    track = max(outline["tracks"], key=lambda each: int(each["spans"]))
    rows = ",".join(str(track["row"] + i) for i in range(min(track["rows"], VIEWPORT_ROWS)))
    widest = (outline["duration_ns"] // VIEWPORT_PIXELS).bit_length()
    chance = random.Random(1)
    connection = http.client.HTTPConnection(*viewer.address)
    times = []
    for _ in range(VIEWPORTS):
        shift = chance.randint(0, widest)
        start = chance.randint(0, max(0, outline["duration_ns"] - (VIEWPORT_PIXELS << shift)))
        began = time.perf_counter()
        connection.request("GET", f"{viewer.prefix}api/marks?rows={rows}&from={start}"
                                  f"&shift={shift}&pixels={VIEWPORT_PIXELS}")
        response = connection.getresponse()
        assert response.read() and response.status == 200
        times.append((time.perf_counter() - began) * 1000)
    connection.close()
    return times


def frames_per_second(browser: Browser, viewer: Viewer) -> float:
    """While D is held, in a fifth of the trace, where most pixels stand for many calls."""
    browser.show(f"{viewer.url}#view=0-{viewer.api('trace')['duration_ns'] // 5}",
                 width=WIDTH, height=HEIGHT)
    browser("keyboard.down", "d")
    rate = float(browser("evaluate", COUNT_FRAMES))
    browser("keyboard.up", "d")
    return rate


def open_and_draw(bench: Bench, browser: Browser, trace: Path) -> tuple[Viewer, float]:
    """The seconds are from the command's start to a drawn timeline, in a browser that runs."""
    browser.reset(WIDTH, HEIGHT)
    began = time.perf_counter()
    viewer = Viewer(bench, trace)
    browser("visit", viewer.url)
    browser("evaluate", UNTIL_DRAWN)
    return viewer, time.perf_counter() - began


def large(bench: Bench, browser: Browser, trace: Path) -> Iterator[Figure]:
    viewer, seconds = open_and_draw(bench, browser, trace)
    calls = viewer.api("trace")["calls"]
    yield Figure(f"open and draw {calls / 1e6:.0f} M calls", seconds, "s",
                 at_most=10 * bench.scale)
    browser.settle()
    times = viewport_ms(viewer)
    yield Figure("viewport, median", statistics.median(times), "ms")
    yield Figure(f"viewport, slowest of {VIEWPORTS}", max(times), "ms", at_most=16)
    # The display's rate is the ceiling, so the figure is rounded to whole frames.
    rates = [frames_per_second(browser, viewer) for _ in range(3)]
    yield Figure("panning at 1920 by 1080, without a GPU, median of 3",
                 round(statistics.median(rates)), "frames/s", at_least=60)
    began = time.perf_counter()
    viewer.api("functions")
    yield Figure("function table of the whole trace", time.perf_counter() - began, "s")
    yield Figure("peak memory", peak_bytes(viewer.process.pid) / calls, "bytes/call", at_most=24)
    browser.reset()
    viewer.process.interrupt()


def beside_perfetto(bench: Bench, browser: Browser, trace: Path) -> Iterator[Figure]:
    times = []
    for _ in range(3):
        viewer, seconds = open_and_draw(bench, browser, trace)
        times.append(seconds)
        calls = viewer.api("trace")["calls"]
        browser.reset()
        viewer.process.interrupt()
    began = time.perf_counter()
    slices = int(bench.perfetto("select count(*) from slice", trace)[0][0])
    assert slices >= calls
    yield Figure(f"open and draw {calls / 1e6:.1f} M calls, median of 3", statistics.median(times),
                 "s", peer="Perfetto's engine, loading only",
                 peer_value=time.perf_counter() - began, times_faster=20)


def run(bench: Bench) -> Iterator[Figure]:
    with Browser() as browser:
        for calls, measure in (100e6, large), (5e6, beside_perfetto):
            trace = record(bench, calls)
            yield from measure(bench, browser, trace)
            trace.unlink()
