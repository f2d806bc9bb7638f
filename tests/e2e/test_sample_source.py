"""`--source sample` for `run` and `attach`: the ring, snapshots, and decoding later."""
import signal

import pytest

from harness import compile_program

pytestmark = pytest.mark.alone


@pytest.fixture
def sampled():
    return compile_program("sampled.c")


def totals(report):
    return {row["name"]: row["total_ns"] for row in report["functions"]}


def test_run_samples_every_thread(rv, sampled):
    assert "samples by" in rv("run", "--sampling", sampled, "family", 100).stderr
    report = rv.report()
    assert totals(report)["in_thread"] == pytest.approx(100e6, rel=0.3)
    names = sorted(thread["name"] for thread in report["threads"])
    assert names == ["helper", "sampled", "sampled"]


def test_go_program_falls_back_to_samples(rv):
    assert "sampled instead" in rv("run", compile_program("sampled.go")).stderr
    found = totals(rv.report())
    # A sample on the signal handler's own stack reaches no further than what it interrupted.
    assert found["main.outer"] + found.get("[truncated]", 0) >= found["main.inner"] > 0


def test_small_ring_keeps_the_last_moments(rv, sampled):
    rv("run", "--source=sample", "--timer-resolution=Low", "--snapshot-size=1k", sampled,
       "stages", 300)
    found = totals(rv.report())
    assert "in_library" not in found and 50e6 < found["in_signal"] < 250e6
    assert "main" in found


def test_call_trigger_takes_the_snapshot(rv, sampled):
    rv("run", "--source=sample", "--trigger=milestone", sampled, "stages", 200)
    found = totals(rv.report())
    assert found["in_library"] == pytest.approx(200e6, rel=0.3)
    assert found.get("in_signal", 0) < 100e6
    assert [hit.args["arg1"] for hit in rv.trace().instants if "milestone" in hit.name] == [42]


def test_signal_trigger(rv, sampled):
    rv("run", "--source=sample", "--trigger=signal:SIGUSR1", sampled, "stages", 200)
    found = totals(rv.report())
    assert found["in_library"] > 100e6 > found.get("handler", 0)


def test_overlapping_snapshots_count_each_sample_once(rv, sampled):
    target = rv.start_command(sampled, "library", 60_000)
    tracer = rv.attach(target.pid, "--source=sample", "--multi-snapshot")
    for count in 1, 2, 3:
        tracer.signal(signal.SIGUSR2)
        tracer.wait_stderr(r"Snapshot taken", count)
    tracer.interrupt()
    report = rv.report()
    assert totals(report).get("burn", 0) <= report["duration_ns"] + 2e6


def test_duration_zero_takes_each_stack(rv, sampled):
    target = rv.start_command(sampled, "family", 60_000)
    target.wait_stdout("started")
    rv("attach", "--source=sample", "--duration=0", "-p", target.pid)
    assert "main" in totals(rv.report())


def test_decoding_needs_no_binaries_but_gains_from_them(rv, sampled):
    program = rv.copy(sampled)
    rv("run", "--source=sample", "--working-directory=raw", program, "library", 100)
    first = totals(rv.report())
    assert "spin" in first

    (rv.dir / "store").mkdir()
    program.rename(rv.dir / "store" / "sampled")
    assert "is missing" in rv("decode", "--working-directory=raw").stderr
    without = totals(rv.report())
    assert without["burn"] == first["burn"] and "spin" not in without

    rv("decode", "--working-directory=raw", "--debug-dir=store")
    assert totals(rv.report()) == first


def test_cut_recording_is_refused(rv, sampled):
    rv("run", "--source=sample", "--working-directory=raw", sampled, "library", 20)
    before = (rv.dir / "trace.fxt").read_bytes()
    samples, = rv.dir.glob("raw/**/samples")
    samples.write_bytes(samples.read_bytes()[:-3])
    assert "cut short" in rv("decode", "--working-directory=raw", status=1).stderr
    assert (rv.dir / "trace.fxt").read_bytes() == before


@pytest.mark.parametrize("resolution, period",
                         [("Low", "1.00 ms"), ("(Sample (freq 250))", "4.00 ms")])
def test_timer_resolution(rv, sampled, resolution, period):
    result = rv("run", "-sampling", "-timer-resolution", resolution, sampled, "library", 40)
    assert f"one for each {period}" in result.stderr
