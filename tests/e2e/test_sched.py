"""`rearview sched`, against the kernel's own rendering of the same events and its accounting."""
import json
import os
import re
import signal
import stat
import tarfile
from collections import Counter
from pathlib import Path
from unittest import SkipTest

import pytest

from harness import compile_program, need_namespaces, need_tool, wait_for
from puppetry import Puppet, puppet
from scheduling import MS, accounts, assert_run_time_agrees, by_tid, wakeups_between


@pytest.fixture
def program():
    return compile_program("scheduled.c", flags="-O2 -pthread")


@pytest.fixture
def tracefs(rv):
    """tracefs, mounted where only a helper process has it."""
    (rv.dir / "tracefs").mkdir()
    helper = rv.start_command(*need_namespaces(), "sh", "-c",
                              "mount -t tracefs none tracefs; echo $?; read line")
    if helper.wait_stdout(r"\d+")[0] != "0":
        raise SkipTest("tracefs cannot be mounted here")
    return Path(f"/proc/{helper.pid}/cwd/tracefs")


@pytest.fixture
def witness(tracefs):
    """A second instance, which the kernel itself renders as text."""
    instance = tracefs / "instances" / f"witness-{os.getpid()}"
    instance.mkdir()
    try:
        (instance / "buffer_size_kb").write_text("32768")
        for event in "switch", "wakeup", "wakeup_new", "migrate_task":
            (instance / f"events/sched/sched_{event}/enable").write_text("1")
        yield instance
    finally:
        instance.rmdir()


def instances_of(tracefs, process):
    return list((tracefs / "instances").glob(f"rearview-{process.pid}-*"))


def start(rv, *words):
    recorder = rv.start("sched", *words)
    recorder.wait_stderr(r"^\[ Attached")
    return recorder


@pytest.mark.alone
def test_counts_equal_those_of_a_second_instance(rv, program, witness):
    result = rv("sched", "--out", "a folder/deeper", "--", program, "volley", 500, 600)
    (witness / "tracing_on").write_text("0")
    threads = {name: account for name, account in accounts(result.stdout).items() if name != "main"}
    tids = {account.tid for account in threads.values()}
    theirs = Counter()
    for name, tid in re.findall(r": (sched_\w+): .*? (?:prev_)?pid=(\d+)",
                                (witness / "trace").read_text(errors="replace")):
        if int(tid) in tids:
            theirs[name, int(tid)] += 1

    path = "a folder/deeper/trace.tar.gz"
    report = rv.report(path)
    assert report["lost_events"] == 0
    assert f"{sum(report['events'].values()):,} events" in result.stderr
    ours = Counter()
    for account in threads.values():
        assert_run_time_agrees(by_tid(report)[account.tid], account)
        assert by_tid(report)[account.tid]["pid"] == accounts(result.stdout)["main"].tid
        assert account.switches < theirs["sched_switch", account.tid] < account.switches + 20
        for name, count in rv.report(path, "--thread", account.tid)["events"].items():
            ours[name, account.tid] = count
    assert ours == theirs


@pytest.mark.alone
def test_counts_equal_those_of_perf_record(rv, program, tracefs):
    """It stands in for `trace-cmd record`, which resets the machine's own tracing."""
    names = "switch", "wakeup", "wakeup_new", "migrate_task"
    perf = [*need_namespaces(), "sh", "-c",
            'mount -t tracefs none /sys/kernel/tracing 2>/dev/null; exec "$@"', "sh",
            need_tool("perf")]
    result = rv.command(*perf, "record", "-aNB", "--no-bpf-event", "--synth=no", "-m16M",
                        "-operf.data", *(f"-esched:sched_{name}" for name in names), "--",
                        rv.binary, "sched", "--", program, "volley", 2000)
    tids = {accounts(result.stdout)[name].tid for name in ("ping", "pong")}
    text = rv.command(*perf, "script", "-iperf.data", "-F", "event,trace").stdout
    found = re.findall(r"sched:(sched_\w+): .*?(?:pid=|:)(\d+) ", text)
    theirs = Counter((name, int(tid)) for name, tid in found if int(tid) in tids)
    ours = {(name, tid): count for tid in tids
            for name, count in rv.report("--thread", tid)["events"].items()}
    assert sum(ours.values()) > 4000
    assert ours == theirs


def test_any_tracepoint_and_true_wakers(rv, program, tracefs):
    result = rv("sched", "--events", "sched:sched_w*,sched_switch", "--events=task", "--",
                program, "volley", 200)
    ping, pong = (accounts(result.stdout)[name].tid for name in ("ping", "pong"))
    report = rv.report()
    assert wakeups_between(report, ping, pong) >= 0.9 * by_tid(report)[pong]["wakeups"] - 3 > 0
    renames = {(event.tid, event.args["newcomm"]) for event in rv.trace().instants
               if event.name == "task_rename"}
    assert {(ping, "ping"), (pong, "pong")} <= renames
    assert rv.perfetto_check()["sched"] > 200


@pytest.mark.alone
def test_switches_alone_say_what_they_lack(rv, tracefs):
    rv("sched", "--events", "sched_switch", "-o", "plain.tar", "--", "sleep", "0.01")
    assert (rv.dir / "plain.tar").read_bytes()[257:262] == b"ustar"
    assert "no sched_wakeup events" in rv("report", "plain.tar").stdout


def test_antagonists_and_a_name_cut_in_a_character(rv, program, tracefs):
    threads = accounts(rv("sched", "-o", "t.tgz", "--", program, "rivals", 100).stdout)
    report = rv.report("t.tgz", "--antagonists", threads["first"].tid)
    rivals = {row["tid"]: row for row in report["antagonists"]["threads"]}
    assert rivals[threads["second"].tid]["ns"] > 30 * MS
    assert rivals[threads["second"].tid]["name"] == "ééééééé?"
    assert by_tid(report)[threads["first"].tid]["preempted_ns"] > 30 * MS


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_archive_and_reaches_the_program(rv, tracefs, number):
    recorder = start(rv, "--out", ".", "--buffer_size", 1024, "--", "sleep", 100)
    assert len(instances_of(tracefs, recorder)) == 1
    recorder.signal(number)
    recorder.wait()
    assert not instances_of(tracefs, recorder)
    path = rv.dir / "trace.tar.gz"
    assert not path.stat().st_mode & stat.S_IWOTH
    with tarfile.open(path) as tar:
        assert {"metadata.textproto", "formats/header_page", "formats/sched/sched_switch/format",
                "options/overwrite", "stats/cpu0", "traces/cpu0",
                "topology/node0/cpu0/topology/core_id"} <= set(tar.getnames())
    assert rv.report(path)["events"]["sched_switch"] > 0

    path.write_bytes(path.read_bytes()[:-100])
    assert "cut short" in rv("report", path, status=None).stderr


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR2])
def test_other_signals_end_a_recording_too(rv, tracefs, number):
    recorder = start(rv, "--capture-seconds", 100)
    rv.command("sleep", "0.001")  # A switch to record.
    recorder.signal(number)
    recorder.wait()
    assert not instances_of(tracefs, recorder)
    assert rv.report()["events"]["sched_switch"] > 0


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["alone", "group"])
def test_a_signal_reaches_the_program_once(rv, tracefs, send):
    """rearview is stopped meanwhile, so that two signals could not merge into one."""
    recorder = start(rv, "--duration", "10ms", "--", puppet())
    program = Puppet(recorder)
    program.do(f"catch {signal.SIGTERM:d}")
    recorder.wait_stderr(r"^Wrote")
    recorder.signal(signal.SIGSTOP)
    send(recorder.pid, signal.SIGTERM)
    program.do("quick 1")
    recorder.signal(signal.SIGCONT)
    recorder.wait_stdout(r"^signal 15")
    wait_for(lambda: re.search(r"ShdPnd:\s0+$", Path(f"/proc/{recorder.pid}/status").read_text(),
                               re.M), "rearview to take its signal")
    program.do("nap 50")
    program.send("exit 0")
    assert recorder.wait().stdout.count("signal 15") == 1


def test_a_pipe_that_the_program_closes_is_closed(rv, tracefs):
    reader, writer = os.pipe()
    recorder = rv.start("sched", "bash", "-c", f"exec {writer}>&-; read x", pass_fds=[writer])
    os.close(writer)
    rv.command("cat", stdin=reader)
    os.close(reader)
    recorder.send("\n")
    recorder.wait()


def test_a_killed_run_stops_tracing_and_is_swept_up(rv, tracefs):
    living, killed = start(rv, "-o", "living.fxt"), start(rv)
    [instance] = instances_of(tracefs, killed)
    killed.signal(signal.SIGKILL)
    killed.wait(-signal.SIGKILL)
    try:
        assert (instance / "tracing_on").read_text() == "0\n"
    except FileNotFoundError:
        pass  # Another run on this machine has swept already.
    rv("sched", "--capture_seconds=0.01")
    assert not instances_of(tracefs, killed)
    assert instances_of(tracefs, living)
    living.interrupt()


def test_the_top_level_and_the_mounts_are_left_alone(rv, tracefs):
    def state():
        names = "tracing_on", "set_event", "buffer_size_kb", "trace_clock", "trace_options"
        mounts = [line for line in Path("/proc/mounts").read_text().split("\n") if "trac" in line]
        return [(tracefs / name).read_text() for name in names], mounts

    before = state()
    recorder = start(rv, "--kernel_trace_root", tracefs)
    assert state() == before
    recorder.interrupt()
    rv("sched", "-capture_seconds", "50ms")
    assert state() == before
    assert 50 * MS <= rv.report()["duration_ns"]


@pytest.mark.alone
def test_overflow_is_counted_and_becomes_unknown_time(rv, program, tracefs):
    recorder = start(rv, "--buffer_size", 16, "-o", "t.tar.gz")
    recorder.signal(signal.SIGSTOP)
    wait_for(lambda: ") T " in Path(f"/proc/{recorder.pid}/stat").read_text(), "the stop")
    rv.command(program, "volley", 2000)
    recorder.signal(signal.SIGCONT)
    rv.command(program, "naps", 20)
    lost = re.search(r"([\d,]+) events were lost.*--buffer-size", recorder.interrupt().stderr)
    report = rv.report("t.tar.gz")
    assert report["lost_events"] == int(lost[1].replace(",", "")) > 2000
    assert max(cpu["unknown_ns"] for cpu in report["cpus"]) > 30 * MS
    rv("export", "t.tar.gz", "-o", "trace.fxt")
    assert by_tid(rv.report()) == by_tid(report)


@pytest.mark.alone
def test_keep_last_keeps_the_end(rv, program, tracefs):
    result = rv("sched", "--keep-last", "--buffer_size", "256k", "--", "sh", "-c",
                f"{program} volley 8000 && exec {program} spin 1")
    assert "overwritten" in result.stderr
    report = rv.report()
    assert report["lost_events"] == 0
    assert by_tid(report)[accounts(result.stdout)["ping"].tid]["wakeups"] < 4000
    assert by_tid(report)[accounts(result.stdout)["spinner"].tid]["name"] == "spinner"


def test_no_numa_and_an_offline_cpu(rv, tracefs):
    for cpu in 0, 4000:
        folder = rv.dir / f"devices/system/cpu/cpu{cpu}/topology"
        folder.mkdir(parents=True)
        (folder / "core_id").write_text("7\n")
    (rv.dir / "devices/system/cpu/cpu4001").mkdir()
    rv("sched", "--out=.", "--capture_seconds=0.05", "--kernel_devices_root=devices")
    with tarfile.open(rv.dir / "trace.tar.gz") as tar:
        assert tar.extractfile("topology/node0/cpu0/topology/core_id").read() == b"7\n"
        assert "traces/cpu4000" not in tar.getnames()


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_the_trace_can_go_to_a_pipe(rv, tracefs, name):
    result = rv("sched", "-o", name, "--", "echo", "not in the trace")
    assert "not in the trace" in result.stderr
    assert json.loads(rv("report", "--json", "-", input=result.raw_stdout).stdout)["threads"]


@pytest.mark.parametrize("words, status, message", [
    (["--events", "sched:sched_swich"], 2, "did you mean sched_switch"),
    (["--events", "../../x*"], 2, "no event"),
    (["--events", ","], 2, "names no event"),
    (["--buffer_size", "0"], 2, "above 0"),
    (["--buffer_size", "-4"], 2, "-4"),
    (["--buffer_size", "9000G"], 2, "free memory"),
    (["--capture_seconds", "0"], 2, "above 0"),
    (["--capture_seconds", "soon"], 2, "soon"),
    (["-o", "x.fxt"], 2, "only one of"),
    (["--kernel_trace_root", "."], 1, "not the root of tracefs"),
    (["--kernel_devices_root", "."], 2, "lists no CPUs"),
    (["--", "no-such-program"], 1, "not found"),
])
def test_bad_input_is_refused_before_anything_changes(rv, tracefs, words, status, message):
    assert message in rv("sched", "--out", "new", *words, status=status).stderr
    assert not (rv.dir / "new").exists()


def test_an_output_that_cannot_be_written_is_refused_first(rv, tracefs):
    result = rv("sched", "-o", "absent/x.fxt", "--", "touch", "ran", status=1)
    assert "absent" in result.stderr and not (rv.dir / "ran").exists()


def test_an_ordinary_user_is_told_what_it_takes(rv_user):
    result = rv_user("sched", "--capture_seconds", 1, status=1)
    assert "sudo" in result.stderr
    assert not list(rv_user.dir.iterdir())
