"""Every trigger, under `run` and `attach`, with probes and with hardware breakpoints."""
import os
import re
import signal
import time

import pytest
from harness import THOROUGH, compile_program, need_tool, procfs, wait_for
from harness.programs import SOURCES
from puppetry import (Puppet, hits, need_breakpoints, puppet, run_puppet, script, source_option,
                      start_puppet)

MS = 1_000_000


@pytest.fixture(params=["calls", "sample"])
def source(request, rv):
    return source_option(rv, request.param)


@pytest.fixture(params=["run", "attach"])
def record(request, rv, source):
    """Records a puppet while it obeys the commands, and returns the messages."""
    def record(options, *commands):
        if request.param == "run":
            return rv("run", source, *options, puppet(), input=script(*commands)).stderr
        program = start_puppet(rv)
        tracer = rv.attach(program.pid, source, *options)
        program.do(*commands)
        program.send("exit 0")
        program.process.wait()
        return tracer.wait().stderr
    return record


def test_a_call(rv, record, source):
    messages = record(["--trigger", "submit"], "quick 3", "submit -41", "submit 2")
    assert "watching submit in puppet" in messages
    [hit] = hits(rv)
    assert (hit["kind"], hit["arg1"]) == ("call", -41)
    if "calls" in source:
        call = rv.trace().named("submit")[0]
        assert call.tid == hit["tid"] and abs(call.start_ns - hit["start_ns"]) < 1000


def test_a_slow_call_with_the_statistics_of_all(rv, record):
    messages = record(["--trigger", "handle>200ms"], "quick 1000", "sleep 1 5", "sleep 42 250")
    [hit] = hits(rv)
    assert (hit["kind"], hit["arg1"], hit["arg3"]) == ("slow", 42, 250)
    assert hit["duration_ns"] >= 250 * MS and "at_least" not in hit
    assert re.search(r"Watched handle: 1,002 times; p50 [\d.]+ [nµ]s", messages)


def test_a_slow_call_is_explained(rv):
    done = rv("run", "--trigger", "handle", "--slower-than", "200ms", puppet(),
              input=script("quick 100", "sleep 42 250"))
    assert "dawdle" in done.stderr and "dawdle" not in done.stdout


@pytest.mark.parametrize("command, identity", [("thread 250", 7), ("child 250", 8)])
def test_other_threads_and_children_fire(rv, record, command, identity):
    record(["--trigger", "handle>200ms"], command)
    assert [hit["arg1"] for hit in hits(rv)] == [identity]


@pytest.mark.parametrize("whose", ["own", "child's"])
def test_after_the_main_thread_has_ended(rv, source, whose):
    words = [puppet()] if whose == "own" else ["sh", "-c", f"{puppet()}; true"]
    program = Puppet(rv.start_command(*words))
    program.do("retire")
    wait_for(lambda: procfs.status(program.pid, "State") == "Z", "the main thread's end")
    assert "submit" in rv("functions", "--pid", program.pid).stdout
    tracer = rv.attach(program.process.pid, source, "--trigger", "submit")
    program.do("submit 5")
    assert "watching submit in puppet" in tracer.wait().stderr
    assert [hit["arg1"] for hit in hits(rv)] == [5]


def test_a_call_that_runs_exec_in_a_thread_is_not_stuck(rv, source):
    (rv.dir / "becomes.c").write_text("""
        #include <pthread.h>
        #include <unistd.h>
        __attribute__((noinline)) void *become(void *unused)
        { execlp("sleep", "sleep", "1.6", NULL); return 0; }
        int main() { pthread_t thread; pthread_create(&thread, 0, become, 0); pause(); }
    """)
    rv("run", source, "--trigger", "become>400ms", compile_program(rv.dir / "becomes.c"))
    assert hits(rv) == []


def test_breakpoints_of_ended_children_are_closed(rv):
    need_breakpoints(rv)
    shell = rv.start_command("sh")
    tracer = rv.attach(shell.pid, "--source=sample", "--trigger", "symbol:getpriority@libc")

    def descriptors_after(children, turn):
        shell.send(f"for i in $(seq {children}); do echo nap 30 | {puppet()}; done; echo done\n")
        shell.wait_stdout("^done$", turn)
        return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in procfs.children(tracer.pid))

    few = descriptors_after(2, 1)
    # Each child takes one on each CPU.
    assert descriptors_after(40, 2) - few < 20 * os.cpu_count()


def test_a_function_of_a_library(rv, record):
    assert "in libc.so.6" in record(["--trigger", "symbol:raise@libc"], "raise 28")
    assert [hit["arg1"] for hit in hits(rv)] == [28]


def test_an_interval(rv, record):
    record(["--trigger", "submit..reply>200ms"], "submit 1", "reply 1", "nap 250", "submit 2",
           "reply-elsewhere 2", "nap 250", "reply 2")
    [hit] = hits(rv)
    assert (hit["kind"], hit["arg1"]) == ("interval", 2) and hit["duration_ns"] >= 250 * MS


def test_an_interval_with_a_key(rv, record):
    record(["--trigger", "submit..reply>200ms", "--key", "arg1"], "submit 1", "nap 250",
           "submit 2", "reply-elsewhere 2", "reply-elsewhere 1")
    assert [hit["arg1"] for hit in hits(rv)] == [1]


def test_a_signal(rv, record):
    messages = record(["--trigger", "signal:SIGPIPE"], "catch 10", "catch 13", "raise 10",
                      "raise 13")
    assert "got SIGPIPE" in messages
    assert [hit["kind"] for hit in hits(rv)] == ["signal"]


def test_a_real_time_signal(rv):
    number = signal.SIGRTMIN + 1
    done = rv("run", "--trigger", "signal:SIGRTMIN+1", puppet(),
              input=script(f"catch {number}", f"raise {number}"))
    assert "got SIGRTMIN+1" in done.stderr


def test_an_address(rv, record):
    address = re.search(r"(\w+) T reply", rv.command(need_tool("nm"), puppet()).stdout)[1]
    record(["--trigger", f"addr:{address}"], "submit 1", "reply 6")
    assert [hit["arg1"] for hit in hits(rv)] == [6]


def test_the_middle_of_an_instruction_is_refused(rv, source):
    address = int(re.search(r"(\w+) T reply", rv.command(need_tool("nm"), puppet()).stdout)[1], 16)
    done = rv("attach", "--pid", start_puppet(rv).pid, source, "--trigger",
              f"addr:{address + 1:x}", status=1)
    assert f"middle of an instruction of reply, which begins at {address:#x}" in done.stderr


def test_a_line(rv, record):
    lines = (SOURCES / "puppet.c").read_text().splitlines()
    number = 1 + next(i for i, line in enumerate(lines) if "longjmp(" in line)
    messages = record(["--trigger", f"line:puppet.c:{number}", "--multi-snapshot"], "sleep 1 1",
                      "jump 2")
    assert "watching dawdle+0x" in messages and len(hits(rv)) == 1


def test_a_stuck_call_fires_without_returning(rv, source):
    program = start_puppet(rv)
    tracer = rv.attach(program.pid, source, "--trigger", "handle>10ms")
    program.block(5)
    assert "stuck for at least" in tracer.wait().stderr
    [hit] = hits(rv)
    assert (hit["kind"], hit["arg1"], hit["at_least"], hit["tid"]) == ("stuck", 5, 1, program.pid)
    program.unblock()


def test_a_call_left_by_longjmp_is_not_stuck(rv, source):
    program = start_puppet(rv)
    tracer = rv.attach(program.pid, source, "--trigger", "handle>200ms")
    program.do("jump 1", "nap 1400")
    assert "never fired" in tracer.interrupt(3).stderr


def test_a_slow_call_fires_though_it_never_returns(rv):
    program = run_puppet(rv, "--trigger", "handle>10ms")
    program.block(5)
    time.sleep(0.5)
    os.kill(program.pid, signal.SIGKILL)
    program.process.wait(137)
    assert [(hit["arg1"], hit["at_least"]) for hit in hits(rv)] == [(5, 1)]


def test_a_call_in_progress_counts_from_the_attach(rv):
    program = start_puppet(rv)
    program.block(5)
    tracer = rv.attach(program.pid, "--trigger", "handle>1us")
    program.unblock()
    assert "at least" in tracer.wait().stderr
    assert [hit["at_least"] for hit in hits(rv)] == [1]


def test_an_interval_whose_begin_is_in_progress_counts_from_the_attach(rv):
    program = start_puppet(rv)
    program.block(5)
    tracer = rv.attach(program.pid, "--trigger", "handle..reply>1us")
    program.unblock()
    program.do("reply 5")
    tracer.wait()
    assert [(hit["kind"], hit["at_least"]) for hit in hits(rv)] == [("interval", 1)]


def test_sigusr2(rv):
    program = run_puppet(rv)
    program.do("quick 4")
    program.process.signal(signal.SIGUSR2)
    program.process.wait_stderr(r"^Wrote")
    program.process.signal(signal.SIGUSR2)
    program.do("quick 1")
    program.send("exit 0")
    assert "asked for by SIGUSR2" in program.process.wait().stderr
    assert rv.trace().counts()["handle"] == 4


def test_several_snapshots_with_the_time_between_them_marked(rv):
    program = start_puppet(rv)
    tracer = rv.attach(program.pid, "--trigger", "submit", "--trigger", "reply", "--budget=none",
                       "--multi-snapshot", "--max-snapshots", 3, "--snapshot-size", "64k")
    for count, command in enumerate(["submit 1", "reply 2", "submit 3"], 1):
        program.do("quick 50000", command)
        tracer.wait_stderr(r"^\[ Snapshot taken", count)
    assert "in 3 snapshots" in tracer.wait().stderr
    assert [(hit["trigger"], hit["arg1"]) for hit in hits(rv)] == [
        ("submit", 1), ("reply", 2), ("submit", 3)]
    counts = rv.trace().counts()
    assert (counts["submit"], counts["reply"]) == (2, 1)
    assert "reply" in [row["name"] for row in rv.report("--snapshot", 2)["functions"]]
    assert b"not recorded" in (rv.dir / "trace.fxt").read_bytes()
    rv.perfetto_check()


def test_a_crash_after_hits_gets_a_snapshot_too(rv):
    program = run_puppet(rv, "--trigger", "submit", "--multi-snapshot")
    program.do("submit 1")
    program.process.wait_stderr(r"^\[ Snapshot taken")
    program.send("reply 1", "raise 11")
    program.process.wait(139)
    assert rv.trace().counts()["reply"] == 1


def test_the_slowest_calls(rv, record):
    record(["--trigger", "handle", "--slowest", 2, "--working-directory", "raw"], "quick 500",
           "sleep 1 400", "sleep 2 20", "sleep 3 300", "sleep 4 10", "quick 500")
    assert [hit["arg1"] for hit in hits(rv)] == [1, 3]
    assert len(list(rv.dir.glob("raw/*/snapshot-*"))) == 2


def test_full_execution_ends_at_the_hit(rv):
    program = run_puppet(rv, "--full-execution", "--trigger", "submit")
    program.do("quick 10", "submit 1")
    program.process.wait_stderr(r"^Wrote")
    assert rv.trace().counts()["handle"] == 10 and len(hits(rv)) == 1


def test_a_short_ring_gets_the_size_that_would_do(rv):
    def warning(size):
        done = rv("run", "--trigger", "handle>1ms", "--snapshot-size", size, "-o", "/dev/null",
                  puppet(), input=script("spin 1 20"))
        return re.search(r"ring was too short.*--snapshot-size (\d+)([kKMG])", done.stderr)

    advice = warning("64k")
    assert advice and (advice[2] in "MG" or int(advice[1]) > 64)
    assert not warning("512M")


def test_a_plug_in_that_is_not_loaded_yet(rv, source):
    plugin = compile_program("puppet_plugin.c", flags="-O2 -shared -fPIC", name="libplugin.so")
    done = rv("run", source, "--trigger", "plugin_work@libplugin.so", puppet(),
              input=script("plugin 300"), env={"PLUGIN": str(plugin)})
    assert re.search(r"warning: no module named .* these are: puppet, libc", done.stderr)
    assert [hit["arg1"] for hit in hits(rv)] == [21]


def test_a_program_that_a_script_starts(rv, source):
    (rv.dir / "wrapper").write_text(f"#!/bin/sh\n{puppet()}\ntrue\n")
    (rv.dir / "wrapper").chmod(0o755)
    done = rv("run", source, "--trigger", "submit", "./wrapper", input=script("submit 9"))
    assert "cannot be checked" in done.stderr
    assert [hit["arg1"] for hit in hits(rv)] == [9]


def test_a_go_function_is_timed_though_it_is_not_patched(rv):
    need_breakpoints(rv)
    program = compile_program("puppet.go", name="gopuppet")
    done = rv("run", "--trigger", "main.handle>300ms", program)
    # Go preempts by signal, and a goroutine that it stops at a breakpoint comes to it again.
    assert re.search("Watched main.handle: 2[1-5] times", done.stderr)
    assert [(hit["kind"], hit["arg1"]) for hit in hits(rv)] == [("slow", 777)]


def test_breakpoints_run_out(rv):
    need_breakpoints(rv)
    names = ["submit", "reply", "handle", "leaf", "dawdle"]
    done = rv("attach", "--pid", start_puppet(rv).pid, "--sampling",
              *[f"--trigger={name}" for name in names], status=1)
    assert "hardware breakpoints" in done.stderr


@pytest.mark.parametrize("cc, flags", [
    ("gcc", "-O0"), ("gcc", "-O3 -flto -s"), ("g++", "-O3 -flto -static -s"),
    ("clang", "-O3 -flto -fuse-ld=lld -s"),
])
def test_the_marks_of_the_header(rv, cc, flags):
    program = compile_program("marks.c", "marks_end.c", cc=cc, flags=flags)
    rv("run", "--trigger", ".", program, "snapshot")
    assert [(hit["kind"], hit["arg1"]) for hit in hits(rv)] == [("call", 4242)]
    rv("run", "--trigger", ".>250ms", program)
    assert [(hit["kind"], hit["arg1"]) for hit in hits(rv)] == [("interval", 1)]


def test_the_marks_of_a_plug_in(rv):
    plugin = compile_program("marked_plugin.c", flags="-O2 -shared -fPIC", name="libmarked.so")
    done = rv("run", "--trigger", ".@libmarked.so", puppet(), input=script("plugin 0"),
              env={"PLUGIN": str(plugin)})
    assert done.stderr.count("no module named") == 1
    assert [hit["arg1"] for hit in hits(rv)] == [21]


def test_the_stop_indicator_of_magic_trace(rv):
    program = compile_program("puppet.c", flags="-O2 -Dsubmit=magic_trace_stop_indicator")
    rv("run", "-trigger", ".", program, input=script("submit 3"))
    assert [hit["arg1"] for hit in hits(rv)] == [3]


def test_one_slow_call_in_a_million_is_caught_every_time(rv):
    # On a busy machine other calls are preempted, and are truly slow: there is room for them.
    program = start_puppet(rv)
    tracer = rv.attach(program.pid, "--trigger", "handle>30ms", "--max-snapshots", 5000,
                       "--snapshot-size", "64k", "--no-sched", "--only", "dawdle")
    identities = list(range(100 if THOROUGH else 15))
    for identity in identities:
        program.do(f"plant {identity} 90")
    tracer.interrupt()
    assert [hit["arg1"] for hit in hits(rv) if hit["arg1"] >= 0] == identities


def test_a_slow_call_outlasts_a_flood_that_rearview_missed(rv):
    program = start_puppet(rv)
    tracer = rv.attach(program.pid, "--trigger", "handle>30ms", "--multi-snapshot", "--no-sched")
    keeper = program.tracer
    os.kill(keeper, signal.SIGSTOP)
    try:
        program.do("plant 1 90", "plant 2 90")
    finally:
        os.kill(keeper, signal.SIGCONT)
    assert "came too fast" in tracer.interrupt().stderr
    planted = [hit for hit in hits(rv) if hit["arg1"] > 0]
    assert [hit["arg1"] for hit in planted] == [1, 2]
    assert all(hit["duration_ns"] > 90 * MS and "at_least" not in hit for hit in planted)


def test_a_trigger_that_never_fires_still_leaves_a_trace(rv):
    done = rv("run", "--trigger", "submit", puppet(), input=script("quick 2"))
    assert "never fired" in done.stderr and rv.trace().counts()["handle"] == 2
    rv("attach", "--pid", start_puppet(rv).pid, "--trigger", "submit", "--duration", "50ms",
       "-o", "idle.fxt", status=3)
    assert rv.trace("idle.fxt").named("main")


@pytest.mark.parametrize("spec, status, message", [
    ("hanlde", 1, "did you mean handle"),
    ("only_inlined", 1, "only inlined, in leaf"),
    ("handle@libc", 1, "no function is named"),
    ("handle..absent>1ms", 1, "absent"),
    ("addr:0xdeadbeef00", 1, "no function holds"),
    ("line:puppet.c:99999", 1, "no code at"),
    (".", 1, "rearview.h"),
    (".@libc", 1, "rearview.h"),
    ("handle>2", 2, "ms"),
    ("handle>soon", 2, "soon"),
])
def test_a_bad_trigger_leaves_the_target_untouched(rv, spec, status, message):
    program = start_puppet(rv)
    maps = open(f"/proc/{program.pid}/maps").read()
    assert message in rv("attach", "--pid", program.pid, "--trigger", spec, status=status).stderr
    assert open(f"/proc/{program.pid}/maps").read() == maps
    done = rv("run", "--trigger", spec, puppet(), status=125 if status == 1 else 2)
    assert message in done.stderr and done.stdout == ""
    assert os.listdir(rv.dir) == []


@pytest.mark.parametrize("spec", ["_start", "_start..reply>1ms"])
def test_a_target_in_which_no_trigger_can_fire_is_left_untouched(rv, spec):
    program = start_puppet(rv)
    maps = open(f"/proc/{program.pid}/maps").read()
    done = rv("attach", "--pid", program.pid, "--trigger", spec, status=1)
    assert "stack rules of its own" in done.stderr and "could ever fire" in done.stderr
    assert open(f"/proc/{program.pid}/maps").read() == maps
    tracer = rv.attach(program.pid, "--trigger", spec, "--trigger", "submit")
    program.do("submit 1")
    assert "warning: cannot watch _start" in tracer.wait().stderr


def test_an_unquoted_threshold_is_noticed(rv):
    done = rv.command("sh", "-c", f"{rv.binary} run --trigger handle>2ms {puppet()}")
    assert "--slower-than 2ms" in done.stderr


def test_fzf_picks_the_function(rv):
    need_tool("fzf")
    rv("run", "--trigger", "?>200ms", puppet(), input=script("sleep 6 250"),
       env={"FZF_DEFAULT_OPTS": "--select-1 --exit-0 --query '^handle !thread @puppet$'"})
    assert [hit["arg1"] for hit in hits(rv)] == [6]


def test_fzf_picks_the_line(rv):
    (rv.dir / "fzf").write_text("#!/bin/sh\ngrep -E 'puppet.c$|sink -= id'\n")
    (rv.dir / "fzf").chmod(0o755)
    rv("run", "--trigger", "line:?", puppet(), input=script("reply 4"),
       env={"PATH": f"{rv.dir}:{os.defpath}"})
    assert [hit["arg1"] for hit in hits(rv)] == [4]
