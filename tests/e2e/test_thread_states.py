"""Thread states beside `run` and `attach`, with and without privilege."""
import json
import os
import signal
import time
from pathlib import Path
from unittest import SkipTest

import pytest

from harness import THOROUGH, compile_program, need_namespaces, need_root, wait_for
from scheduling import MS, TIMES, accounts, assert_run_time_agrees, by_tid, wakeups_between

pytestmark = pytest.mark.alone


def subject(workspace):
    return workspace.copy(compile_program("scheduled.c", flags="-O2 -pthread"), "scheduled")


def states_report(workspace, *words, partial):
    report = workspace.report(*words)
    assert report["scheduler"]["partial"] == partial
    for row in report["threads"]:
        assert sum(row[key] for key in TIMES) == report["scheduler"]["to_ns"]
    return report


@pytest.fixture
def root(rv):
    need_root("the scheduler's tracepoints")
    if rv("sched", "--duration", "1ms", "-o", os.devnull, status=None).status:
        raise SkipTest("tracefs cannot be used here")
    return rv


@pytest.fixture
def user(rv_user):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        raise SkipTest("perf events are forbidden to ordinary users")
    return rv_user


@pytest.fixture(params=["root", "user"])
def anyone(request):
    workspace = request.getfixturevalue(request.param)
    workspace.partial = request.param == "user"
    return workspace


@pytest.mark.parametrize("mode", [[], ["--full-execution"], ["--source", "sample"]])
def test_states_agree_with_the_kernels_accounting(anyone, mode):
    threads = accounts(anyone("run", *mode, "--", subject(anyone), "volley", 400, 600).stdout)
    report = states_report(anyone, partial=anyone.partial)
    rows = by_tid(report)
    assert set(rows) == {account.tid for account in threads.values()}
    assert report["scheduler"]["lost_events"] == 0
    for name in "ping", "pong":
        row = rows[threads[name].tid]
        assert (row["name"], row["pid"]) == (name, threads["main"].tid)
        assert_run_time_agrees(row, threads[name])
        assert row["wakeups"] + row["preemptions"] == pytest.approx(threads[name].switches, abs=40)
    if not anyone.partial:
        woken = wakeups_between(report, threads["ping"].tid, threads["pong"].tid)
        assert woken > 0.9 * rows[threads["pong"].tid]["wakeups"] - 5


def test_states_mend_a_name_that_the_sampler_missed(anyone):
    result = anyone("run", "--source", "sample", "--working-directory", "kept", "--",
                    subject(anyone), "volley", 200)
    [samples] = [path for path in (anyone.dir / "kept").rglob("sample*")
                 if b"ping\0" in path.read_bytes()]
    samples.write_bytes(samples.read_bytes().replace(b"ping\0", b"main\0"))
    anyone("decode", "--working-directory", "kept")
    assert by_tid(anyone.report())[accounts(result.stdout)["ping"].tid]["name"] == "ping"


def test_preemption_is_told_from_sleep(anyone):
    threads = accounts(anyone("run", "--", subject(anyone), "rivals", 100).stdout)
    report = states_report(anyone, "--antagonists", threads["first"].tid, partial=anyone.partial)
    row = by_tid(report)[threads["first"].tid]
    assert row["preempted_ns"] > 30 * MS
    rivals = {row["tid"]: row["ns"] for row in report["antagonists"]["threads"]}
    assert rivals[threads["second"].tid] > 30 * MS


def test_children_are_followed_and_uninterruptible_sleep_takes_privilege(anyone):
    threads = accounts(anyone("run", "--", subject(anyone), "family").stdout)
    rows = by_tid(states_report(anyone, partial=anyone.partial))
    child = rows[threads["child"].tid]
    assert child["pid"] == child["tid"]
    assert child["sleep_ns"] - child["absent_ns"] + child["unknown_ns"] > 49 * MS
    held_ns = rows[threads["main"].tid]["uninterruptible_ns"]
    assert held_ns == 0 if anyone.partial else held_ns > 49 * MS

    threads = accounts(anyone("run", "--no-children", "--", subject(anyone), "family").stdout)
    assert set(by_tid(anyone.report())) == {threads["main"].tid}


@pytest.mark.parametrize("source", ["calls", "sample"])
def test_a_thread_that_never_stirs_is_asleep(anyone, source):
    target = anyone.start_command(subject(anyone), "idle")
    tid = int(target.wait_stdout(r"sleeper (\d+)")[1])
    wait_for(lambda: ") S " in Path(f"/proc/{tid}/stat").read_text(), "its sleep")
    anyone("attach", "--pid", target.pid, "--source", source, "--duration", "300ms")
    row = by_tid(states_report(anyone, partial=anyone.partial))[tid]
    assert row["name"] == "sleeper"
    assert row["sleep_ns"] > 250 * MS


def test_time_between_snapshots_is_unknown(anyone):
    tracer = anyone.start("run", "--multi-snapshot", "--snapshot-size", "8k", "--only", "nap", "--",
                          subject(anyone), "naps", 10**6)
    tracer.wait_stderr(r"^\[ Attached")
    for count in 1, 2:
        time.sleep(0.5)
        tracer.signal(signal.SIGUSR2)
        tracer.wait_stderr(r"^\[ Snapshot taken", count)
    tracer.interrupt(status=None)
    report = states_report(anyone, partial=anyone.partial)
    [row] = report["threads"]
    assert row["unknown_ns"] > 0
    assert row["wakeups"] > 0.5 * anyone.trace().counts()["nap"]
    assert report["scheduler"]["losses"] == 0


def test_a_call_that_sleeps_contains_its_sleep(anyone):
    """Were the clocks apart, sleeps would stick out at one end. The least margins bound that.

    A turn of no length stands for a switch that the kernel left out, whose time is not known.
    """
    anyone("run", "--only", "nap", "--", subject(anyone), "naps", 300, 60 if THOROUGH else 0)
    halves = anyone.perfetto("""
        select count(*), min(state.ts - slice.ts), min(slice.ts + slice.dur - next.ts)
        from slice join thread_track on track_id = thread_track.id
        join thread_state state on state.utid = thread_track.utid and state.state = 'S'
            and state.ts + 100000 between slice.ts and slice.ts + slice.dur
            and state.dur between 150000 and 100000000
        join thread_state next on next.id = (
            select id from thread_state where utid = state.utid and state = 'Running'
            and ts > state.ts order by ts limit 1) and next.ts < slice.ts + slice.dur + 20000
        where slice.name = 'nap' and next.dur > 0
        group by slice.id < (select avg(id) from slice where name = 'nap')""")
    assert len(halves) == 2
    for count, before_ns, after_ns in halves:
        assert int(count) > 100
        assert 0 <= int(before_ns) < 5000 and 0 <= int(after_ns) < 5000


def test_a_pid_namespace_has_its_own_ids(root):
    result = root.command(*need_namespaces("--pid", "--fork", "--mount-proc"), root.binary,
                          "run", "--", subject(root), "volley", 200)
    threads = accounts(result.stdout)
    report = states_report(root, partial=False)
    assert set(by_tid(report)) == {account.tid for account in threads.values()}
    assert threads["pong"].tid < 100
    assert wakeups_between(report, threads["ping"].tid, threads["pong"].tid) > 50


def test_a_short_history_says_what_it_lacks(root):
    root("run", "--max-memory", "512k", "--only", "main", "--", subject(root), "volley", 6000)
    report = states_report(root, partial=False)
    assert report["scheduler"]["losses"] == 1
    assert all(row["unknown_ns"] > 0 for row in report["threads"])


def test_a_stalled_recorder_marks_what_it_lost(anyone):
    target = anyone.start_command("sh", "-c", f"read a; {subject(anyone)} volley 10000; read b")
    tracer = anyone.attach(target.pid, "--source", "sample")
    children = Path(f"/proc/{tracer.pid}/task/{tracer.pid}/children").read_text().split()
    [keeper] = [int(pid) for pid in children if "keeper" in Path(f"/proc/{pid}/comm").read_text()]
    os.kill(keeper, signal.SIGSTOP)
    try:
        target.send("\n")
        target.wait_stdout("^main")
    finally:
        os.kill(keeper, signal.SIGCONT)
    assert "scheduler events were lost" in tracer.interrupt().stderr
    report = states_report(anyone, partial=anyone.partial)
    assert report["scheduler"]["losses"] > 0
    ping = accounts(target.stdout)["ping"]
    assert by_tid(report)[ping.tid]["unknown_ns"] > 0


def test_without_perf_events_one_line_says_why(rv):
    result = rv.command(compile_program("without_perf.c"), rv.binary, "run", "--",
                        subject(rv), "naps", 1)
    [line] = [line for line in result.stderr.splitlines() if "thread states" in line]
    assert "PERFMON" in line
    [row] = rv.report()["threads"]
    assert row["unknown_ns"] > 0 == row["run_ns"]


@pytest.fixture
def limited_group(root):
    """A cgroup of the test's own, which may use a tenth of a CPU."""
    old = Path("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists()
    group = Path("/sys/fs/cgroup/cpu" if old else "/sys/fs/cgroup") / f"rearview-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        raise SkipTest(f"cannot make a cgroup: {error}")
    try:
        limit = group / ("cpu.cfs_quota_us" if old else "cpu.max")
        if not limit.exists():
            raise SkipTest("cgroups have no CPU controller here")
        limit.write_text("10000")
        yield group
    finally:
        wait_for(lambda: not (group / "cgroup.procs").read_text(), "the cgroup to empty")
        group.rmdir()


def test_throttling_is_marked(root, limited_group):
    root.command("sh", "-c", f'echo $$ > {limited_group}/cgroup.procs; exec "$@"', "sh",
                 root.binary, "run", "--only", "spin", "--", subject(root), "spin", 100)
    explained = json.loads(root("explain", "--json", "--function", "spin").stdout)
    found_ns = sum(cause["ns"] for cause in explained["causes"] if cause["kind"] == "throttled")
    counts = dict(map(str.split, (limited_group / "cpu.stat").read_text().splitlines()))
    counted_ns = int(counts.get("throttled_time", 0)) + 1000 * int(counts.get("throttled_usec", 0))
    # The kernel's count also covers rearview's own start and end.
    assert 0.1 * counted_ns < found_ns < counted_ns + 8 * MS * int(counts["nr_throttled"])
