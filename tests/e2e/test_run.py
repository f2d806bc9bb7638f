"""`run`: the program must not notice, and whatever goes wrong is explained."""
import gzip
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import compile_program, need_namespaces, need_tool, wait_for
from puppetry import Puppet, puppet, run_puppet, script

STOPS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def test_the_last_moments_and_the_summary(rv):
    done = rv("run", puppet(), input=script("quick 100", "exit 7"), status=7)
    assert re.fullmatch(r"ready \d+\nok\n", done.stdout)
    steps = re.findall(r"^\[ (Attached|Snapshot taken|Finished recording)", done.stderr, re.M)
    assert steps == ["Attached", "Snapshot taken", "Finished recording"]
    assert re.search(r"Wrote trace.fxt: .* covering .* exited with status 7", done.stderr)
    assert "Next: rearview view" in done.stderr
    calls = rv.trace().named("handle")
    assert len(calls) == 100 and all("main" in call.path for call in calls)


def test_where_only_the_tracing_thread_may_write_code(rv):
    """Python's text is large enough to be shared among threads."""
    kernel = compile_program("tracer_only_writes.c", flags="-D_GNU_SOURCE -shared -fPIC")
    done = rv("run", "--", sys.executable, "-S", "-c", "pass", env={"LD_PRELOAD": str(kernel)})
    assert "not traced" not in done.stderr
    assert rv.trace().named("Py_FinalizeEx")


def test_quiet_says_nothing(rv):
    assert rv("run", "--quiet", "--no-sched", puppet()).stderr == ""
    assert rv.trace().named("main")


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGABRT, signal.SIGKILL])
def test_a_crash_leaves_a_trace(rv, number):
    done = rv("run", puppet(), input=script("quick 5", f"raise {number:d}"), status=128 + number)
    assert f"killed by {number.name}" in done.stderr
    assert len(rv.trace().named("handle")) == 5


def odd_inheritance():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2, signal.SIGTERM])
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 4096))
    os.umask(0o27)
    os.dup2(os.open("/dev/zero", os.O_RDONLY), 77)
    os.close(0)


@pytest.mark.parametrize("words", [
    ["grep", "-E", "^(Sig(Blk|Ign)|ShdPnd|Umask|NoNewPrivs)", "/proc/self/status"],
    ["cat", "/proc/self/limits", "/proc/self/environ", "/proc/self/cmdline"],
    ["ls", "/proc/self/fd"],
], ids=["signals", "limits", "descriptors"])
def test_the_program_inherits_what_it_would_untraced(rv, words):
    options = {"preexec_fn": odd_inheritance, "close_fds": False}
    assert rv("run", "--", *words, **options).stdout == rv.command(*words, **options).stdout


def test_the_program_is_the_child_of_rearview_in_its_group(rv):
    program = run_puppet(rv)
    parent, group = Path(f"/proc/{program.pid}/stat").read_text().split()[3:5]
    assert int(parent) == int(group) == program.process.pid


def test_a_pipe_that_the_program_closes_is_closed(rv):
    reader, writer = os.pipe()
    process = rv.start("run", "bash", "-c", f"exec {writer}>&-; read x", pass_fds=[writer])
    os.close(writer)
    rv.command("cat", stdin=reader, input=b"")
    os.close(reader)
    assert process.alive()


@pytest.mark.parametrize("to_group", [False, True], ids=["alone", "group"])
@pytest.mark.parametrize("number", STOPS, ids=lambda number: number.name)
def test_a_signal_reaches_the_program_once(rv, number, to_group):
    program = run_puppet(rv)
    program.do(f"catch {number:d}", "quick 3")
    (os.killpg if to_group else os.kill)(program.process.pid, number)
    program.process.wait_stderr(r"^Wrote")
    program.do("quick 1")
    program.send("exit 5")
    assert program.process.wait(5).stdout.count(f"signal {number:02d}") == 1
    assert len(rv.trace().named("handle")) == 3


def test_ctrl_c_at_a_terminal_reaches_the_program_once(rv):
    master, slave = pty.openpty()
    program = run_puppet(rv, preexec_fn=lambda: os.open(os.ttyname(slave), os.O_RDWR))
    program.do("catch 2")
    os.write(master, b"\x03")
    program.process.wait_stderr(r"^Wrote")
    program.send("exit 0")
    assert program.process.wait().stdout.count("signal 02") == 1
    os.close(slave)
    os.close(master)


def test_a_program_that_ctrl_c_kills_gives_130(rv):
    program = run_puppet(rv)
    program.do("quick 3")
    program.process.interrupt(130)
    assert len(rv.trace().named("handle")) == 3


def test_nohup_is_obeyed(rv):
    program = run_puppet(rv, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    program.process.signal(signal.SIGHUP)
    program.do("nap 50", "quick 2")
    program.send("exit 0")
    program.process.wait()
    assert len(rv.trace().named("handle")) == 2


def test_a_stopped_rearview_does_not_stall_the_program(rv):
    program = run_puppet(rv)
    program.process.signal(signal.SIGSTOP)
    program.do("thread 1", "child 1", "catch 10", "raise 10")
    program.process.signal(signal.SIGCONT)
    program.send("exit 0")
    program.process.wait()


def test_killing_rearview_frees_the_program_and_leaves_nothing(rv):
    (rv.dir / "tmp").mkdir()
    program = run_puppet(rv, env={"TMPDIR": str(rv.dir / "tmp")})
    assert os.listdir(rv.dir / "tmp")
    program.process.signal(signal.SIGKILL)
    program.wait_released()
    wait_for(lambda: not os.listdir(rv.dir / "tmp"), "the removal")
    program.send("quick 5")
    wait_for(lambda: "ok" in program.process.stdout, "the answer")
    assert os.listdir(rv.dir) == ["tmp"]


def test_the_death_of_the_keeper_is_reported_and_the_program_goes_on(rv):
    program = run_puppet(rv)
    os.kill(program.tracer, signal.SIGKILL)
    program.process.wait_stderr("the recording process died")
    program.do("quick 5", "thread 1")
    program.send("exit 0")
    program.process.wait(125)


def test_children_that_outlive_the_program_are_released(rv):
    process = rv.start("run", "sh", "-c", f"exec 5<&0; {puppet()} <&5 & sleep 0.2")
    process.wait()
    wait_for(lambda: "ready" in process.stdout, "the child")
    child = Puppet(process)
    assert child.tracer == 0
    child.send("quick 5")
    wait_for(lambda: "ok" in process.stdout, "the answer")


def test_the_duration_ends_the_recording_and_not_the_program(rv):
    program = run_puppet(rv, "--duration", "300ms")
    program.process.wait_stderr(r"the time was up")
    program.process.wait_stderr(r"runs on at full speed")
    program.do("quick 1")
    assert program.tracer == 0
    program.send("exit 4")
    program.process.wait(4)


@pytest.mark.parametrize("keep", [[], ["--working-directory", "raw"]], ids=["live", "kept"])
def test_full_execution_outgrows_the_ring(rv, keep):
    rv("run", "--full-execution", "--snapshot-size", "64k", *keep, puppet(),
       input=script("quick 50000", "thread 1", "child 1"))
    assert rv.trace().counts()["handle"] == 50002


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_the_trace_can_go_to_stdout(rv, name):
    done = rv("run", "-o", name, puppet(), input=script("quick 2"))
    assert "ready" in done.stderr
    (rv.dir / "piped").write_bytes(done.raw_stdout)
    assert len(rv.trace("piped").named("handle")) == 2


def test_the_previous_trace_becomes_old(rv):
    (rv.dir / "out").mkdir()
    (rv.dir / "out/t.fxt.gz").write_text("previous")
    done = rv("run", "-o", "out/t.fxt.gz", puppet())
    assert "rearview view 'out/t.fxt.gz'" in done.stderr
    assert (rv.dir / "out/t.fxt.gz.old").read_text() == "previous"
    assert gzip.decompress((rv.dir / "out/t.fxt.gz").read_bytes())


def test_magic_trace_spellings(rv):
    done = rv("run", "-multi-thread", "-snapshot_size=1M", "-out", "m.fxt", "echo", "--", "a")
    assert done.stdout == "a\n" and "'--' after echo is left out" in done.stderr
    done = rv("run", "echo", "-trigger", "x")
    assert done.stdout == "-trigger x\n" and "-trigger went to echo" in done.stderr
    assert rv("run", "--", "echo", "--", "a").stdout == "-- a\n"


def test_a_script_without_a_first_line_goes_to_the_shell(rv):
    (rv.dir / "plain").write_text("exit 9\n")
    (rv.dir / "plain").chmod(0o755)
    rv("run", "./plain", status=9)


def test_a_go_program_is_sampled_instead(rv):
    done = rv("run", compile_program("puppet.go", name="gopuppet"))
    assert done.stdout == "done\n" and "sampled instead" in done.stderr


def patched(offset, new):
    return lambda data: data[:offset] + new + data[offset + len(new):]


@pytest.mark.parametrize("spoil, status, message", [
    (patched(4, b"\1"), 126, "32-bit.*x86-64"),
    (patched(18, b"\xb7"), 126, "x86-64"),
    (lambda data: data[:100], 126, "again"),
    (lambda data: b"MZ\x90\0" + data[4:], 126, "neither a Linux"),
    (lambda data: data.replace(b"/ld-linux", b"/xx-linux", 1), 127, "needs the loader"),
    (lambda data: b"#!/no/such\n", 127, "#! line.*/no/such"),
    (lambda data: b"#!/bin/sh\r\ntrue\r\n", 127, "Windows line ends"),
], ids=["32-bit", "foreign", "cut", "windows", "loader", "interpreter", "crlf"])
def test_a_bad_program_is_explained(rv, spoil, status, message):
    (rv.dir / "trace.fxt").write_text("previous")
    path = rv.copy(puppet())
    path.write_bytes(spoil(path.read_bytes()))
    assert re.search(message, rv("run", path, status=status).stderr)
    assert sorted(os.listdir(rv.dir)) == ["puppet", "trace.fxt"]
    assert (rv.dir / "trace.fxt").read_text() == "previous"


def test_a_missing_program_is_explained(rv):
    assert "No such file" in rv("run", "./absent", status=127).stderr
    assert "not found in PATH" in rv("run", "absent", status=127).stderr
    assert "a directory" in rv("run", "/", status=126).stderr
    path = rv.copy(puppet())
    assert "write ./puppet" in rv("run", "puppet", status=127).stderr
    with path.open("ab"):
        assert "wait until it is written" in rv("run", path, status=126).stderr
    path.chmod(0o644)
    assert "chmod +x" in rv("run", path, status=126).stderr
    assert "\x1b" not in rv("run", "\x1b[2J", status=127).stderr
    assert os.listdir(rv.dir) == ["puppet"]


@pytest.mark.parametrize("words, status, message", [
    (["-o", "absent/t.fxt"], 125, "absent"),
    (["-o", "."], 125, "folder|directory"),
    (["--working-directory", "/dev/null/x"], 125, "cannot make the working directory"),
    (["--snapshot-size", "big"], 2, "--snapshot-size"),
    (["--snapshot-size", "0"], 2, "above 0"),
    (["--budget", "fast"], 2, "percentage"),
    (["--duration", "0"], 2, "attach"),
    (["--source", "calls", "--trace-include-kernel"], 2, "does not go with"),
    (["--trace-include-kernel", "--trace-kernel-only"], 2, "only one"),
    (["--filter", "one"], 2, "two function names"),
    (["--serve", "-o", "t.json"], 2, "FXT"),
    (["--triger", "x"], 2, "did you mean --trigger"),
])
def test_a_bad_option_stops_the_program_from_starting(rv, words, status, message):
    assert re.search(message, rv("run", *words, "touch", "ran", status=status).stderr)
    assert os.listdir(rv.dir) == []


def test_habits_from_other_tools_get_a_hint(rv):
    assert "`run` records" in rv("record", "true", status=2).stderr
    assert "--trigger went to true" in rv("run", "true", "--trigger", "main").stderr


def test_forbidden_ptrace_is_explained(rv):
    done = rv.command(need_tool("strace"), "-f", "-o", "/dev/null", "-e", "trace=none", rv.binary,
                      "run", "touch", "ran", status=125)
    assert "already traced by strace" in done.stderr
    assert os.listdir(rv.dir) == []


def test_a_failed_output_keeps_the_recording(rv):
    done = rv("run", "-o", "/dev/full", puppet(), input=script("quick 9"), status=125,
              env={"TMPDIR": str(rv.dir)})
    assert "No space left" in done.stderr
    advice = re.search(r"^  (rearview decode .*) -o FILE", done.stderr, re.M)[1]
    rv.command("sh", "-c", advice.replace("rearview", str(rv.binary), 1))
    assert len(rv.trace().named("handle")) == 9


def test_a_recording_that_could_not_be_saved_is_not_said_to_be_kept(rv):
    (rv.dir / "raw/rearview.json").mkdir(parents=True)
    done = rv("run", "-o", "/dev/full", "--working-directory", "raw", "true", status=125)
    assert "cannot write raw/rearview.json" in done.stderr and "is kept" not in done.stderr
    assert os.listdir(rv.dir / "raw") == ["rearview.json"]


@pytest.mark.parametrize("options", ["-o small/trace.fxt", "--working-directory small/raw",
                                     "--working-directory small/raw --full-execution"])
def test_a_full_disk_harms_neither_program_nor_previous_trace(rv, options):
    (rv.dir / "small").mkdir()
    done = rv.command(*need_namespaces(), "sh", "-c", f"""
        mount -t tmpfs -o size=256k none small && echo previous > small/trace.fxt
        {rv.binary} run {options} {puppet()}; echo status $?; cat small/trace.fxt""",
                      input=script("quick 500000", "nap 100"), env={"TMPDIR": str(rv.dir)})
    assert done.stdout.endswith("ok\nok\nstatus 125\nprevious\n"), done.stderr
    assert "No space left" in done.stderr


def test_an_ordinary_user_can_record(rv_user):
    rv_user("run", rv_user.copy(puppet()), input=script("quick 3"))
    assert len(rv_user.trace().named("handle")) == 3


def test_serve_shows_the_result(rv):
    process = rv.start("run", "--serve-port", "0", "true", env={"DISPLAY": "", "BROWSER": "true"})
    url = process.wait_stdout(r"^http://\S+")[0]
    fetch = "import sys, urllib.request as u; print(u.build_opener(u.ProxyHandler({}))" \
            ".open(sys.argv[1]).status)"
    assert subprocess.check_output([sys.executable, "-c", fetch, url]) == b"200\n"
    process.interrupt()


def test_decode_gives_the_same_trace_from_a_moved_directory(rv):
    rv("run", "--working-directory", "a/raw", "--trigger", "submit", puppet(),
       input=script("quick 20", "thread 1", "submit 3"))
    shutil.move(rv.dir / "a/raw", rv.dir / "moved")
    rv("decode", "--working-directory", "moved", "-o", "again.fxt")
    assert rv.report("again.fxt") == rv.report()
    assert rv.trace("again.fxt").counts()["handle"] == 21


def test_decode_finds_a_moved_program(rv):
    rv("run", "--working-directory", "raw", rv.copy(puppet()), input=script("quick 2"))
    (rv.dir / "elsewhere").mkdir()
    shutil.move(rv.dir / "puppet", rv.dir / "elsewhere")
    rv("decode", "raw", "--executable", "elsewhere/puppet")
    assert rv.trace().counts()["handle"] == 2


def test_a_working_directory_changes_only_for_a_new_recording(rv):
    rv("run", "--working-directory", "raw", puppet(), input=script("quick 1"))
    (rv.dir / "raw/notes").write_text("mine")
    rv("run", "--working-directory", "raw", "--trigger", "absent", puppet(), status=125)
    with rv.copy(puppet(), "busy").open("ab"):
        assert "is written" in rv("run", "--working-directory", "raw", "./busy", status=126).stderr
    rv("decode", "--working-directory", "raw")
    assert rv.trace().counts()["handle"] == 1
    rv("run", "--working-directory", "raw", puppet(), input=script("quick 2"))
    rv("decode", "--working-directory", "raw")
    assert rv.trace().counts()["handle"] == 2
    assert len(os.listdir(rv.dir / "raw")) == 3


@pytest.mark.parametrize("old, new, message", [
    (r'"version": 1', '"version": 2', "later release"),
    (r'(?s)"snapshots".*', "", "cannot read"),
    (r'"folder": "', '"folder": "../', "damaged"),
    (r'"number": 1', '"number": 5', "is missing"),
    (r'"to_ns": \d+', '"to_ns": -1', "damaged"),
    (r'"calls"', '"magic"', "no source named"),
])
def test_a_damaged_working_directory_is_explained(rv, old, new, message):
    rv("run", "--working-directory", "raw", "true")
    before = (rv.dir / "trace.fxt").read_bytes()
    manifest = rv.dir / "raw/rearview.json"
    manifest.write_text(re.sub(old, new, manifest.read_text()))
    assert message in rv("decode", "--working-directory", "raw", status=1).stderr
    assert (rv.dir / "trace.fxt").read_bytes() == before


def test_decode_needs_an_input(rv):
    assert "--working-directory" in rv("decode", status=2).stderr
    assert "absent" in rv("decode", "--working-directory", "absent", status=1).stderr
    rv("decode", "--working-directory", ".", status=1)
    assert os.listdir(rv.dir) == []


def test_events_can_be_printed(rv):
    done = rv("run", "-z-print-events", puppet(), input=script("quick 2"))
    assert len(re.findall(r"^ +\d+ +\d+ begin handle$", done.stderr, re.M)) == 2
