"""What one snapshot of several holds, and what is said of the time that no ring held."""
import signal

import pytest

from harness import compile_program
from puppetry import hits, puppet, run_puppet, script
from viewer import Viewer


@pytest.fixture
def three_snapshots(rv):
    process = rv.start("run", "--trigger", "last", "--max-snapshots", 3, "--snapshot-size", "64k",
                       "--", compile_program("quiet_thread.c"))
    for count in 1, 2, 3:
        process.send("\n")
        process.wait_stderr(r"^\[ Snapshot taken", count)
    process.close_stdin()
    process.wait()


def test_a_quiet_thread_does_not_bring_in_earlier_snapshots(rv, three_snapshots):
    for number in 1, 2, 3:
        rv("export", "--snapshot", number, "-o", "part.fxt")
        assert [hit["arg1"] for hit in hits(rv, "part.fxt")] == [number]
        assert rv.trace("part.fxt").counts()["last"] == 1
    first, second, third = rv.report()["notes"]["snapshots"]
    assert first["to_ns"] <= second["from_ns"] < second["to_ns"] <= third["from_ns"]


def test_a_snapshot_holds_all_of_a_slow_call_that_began_in_an_earlier_one(rv):
    program = run_puppet(rv, "--trigger", "handle", "--slowest", 1)
    program.block(5)
    program.process.signal(signal.SIGUSR2)
    program.process.wait_stderr(r"^\[ Snapshot taken")
    program.unblock()
    program.send("exit 0")
    program.process.wait()
    rv("export", "--snapshot", 2, "-o", "part.fxt")
    [hit] = [hit for hit in hits(rv, "part.fxt") if hit["kind"] != "manual"]
    [row] = [row for row in rv.report("--snapshot", 2)["functions"] if row["name"] == "handle"]
    assert row["total_ns"] == pytest.approx(hit["duration_ns"], rel=0.01, abs=5000)


def test_a_snapshot_holds_its_hit_though_the_ring_was_too_short(rv):
    rv("run", "--trigger", "handle>1ms", "--snapshot-size", "8k", puppet(),
       input=script("spin 1 50"))
    rv("export", "--snapshot", 1, "-o", "part.fxt")
    assert [hit["arg1"] for hit in hits(rv, "part.fxt")] == [1]


def test_the_time_between_snapshots_is_no_loss(rv, three_snapshots):
    report = rv.report()
    assert report["lost_events"] == 0
    counts = {gap["kind"]: gap["count"] for gap in report["gaps"]}
    assert counts["not recorded"] == 2 and "lost calls" not in counts
    gaps = [track for track in Viewer(rv).api("trace")["tracks"] if track["kind"] == "gaps"]
    assert "lost calls" not in [track["name"] for track in gaps]
    [track] = [track for track in gaps
               if track["name"] == "not recorded" and track["thread"] is not None]
    assert (track["spans"], track["loss"]) == (2, False)
    for name in "whole.fxt", "whole.json":
        rv("export", "-o", name)
        assert b"lost calls" not in (rv.dir / name).read_bytes()
