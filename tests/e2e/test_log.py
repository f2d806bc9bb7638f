"""`rearview log`: its lines, its order, and what it does for slow readers and dying programs."""
import os
import re
import signal
import subprocess
from collections import Counter, namedtuple

import pytest

from harness import compile_program, wait_for
from puppetry import Puppet, puppet, script, start_puppet

Line = namedtuple("Line", "kind tid time_ns stack depth name took")
NUMBER = r"\d{1,3}(?:'\d{3})*"
FORMAT = re.compile(
    rf"(FUN|RET) +(\d+) (?=[ \d']{{13}}) *({NUMBER}) ([ \d']{{9,}}?) ((?:  )*)&(.*?)"
    rf"(?: \(((?:at least |at most |about )?{NUMBER}) ns\))?")


def parse(text):
    lines = []
    for line in text.splitlines():
        match = FORMAT.fullmatch(line)
        assert match, line
        kind, tid, time, stack, indent, name, took = match.groups()
        lines.append(Line(kind, int(tid), int(time.replace("'", "")), int(stack.replace("'", "")),
                          len(indent) // 2, name, took))
    return lines


def log(rv, *words, **options):
    rv("log", "-o", "log.txt", *words, **options)
    return parse((rv.dir / "log.txt").read_text())


def names(lines):
    return [line.name for line in lines]


@pytest.mark.parametrize("source, scenario", [
    ("compiled.c", "plain"), ("compiled.c", "cold_parts"), ("threads.c", "threads_return"),
    ("processes.c", "spawns"), ("exceptions.cc", "thread_exit_runs_destructors"),
    ("unwinding.c", "long_jumps"),
    ("unwinding.c", "coroutines_on_the_heap"),
])
def test_counts_and_nesting_equal_the_trace(rv, source, scenario):
    program = compile_program(f"breakers/{source}")
    command = ["--only", f"@{program.name}", "--", program, scenario]
    logged = Counter((line.name, line.depth) for line in log(rv, "--repeats", *command))
    rv("run", "--full-execution", *command)
    calls = [span for span in rv.trace().spans if not span.resumed]
    assert logged == Counter((span.name, len(span.path) - 1) for span in calls)


def test_lines_go_to_stderr_and_the_status_is_the_programs(rv):
    result = rv("log", "--only", "handle", "--", puppet(), input=script("quick 3", "exit 7"),
                status=7)
    pid = int(result.stdout.split()[1])
    assert [(line.tid, line.name) for line in parse(result.stderr)] == [(pid, "handle")]


def test_repeats_depth_and_skip(rv):
    def logged(*options):
        return names(log(rv, "--only", "main", "--only", "handle", "--only", "dawdle", *options,
                         "--", puppet(), input=script("quick 2", "sleep 1 1")))

    assert logged() == ["main", "handle", "dawdle"]
    assert logged("--repeats") == ["main", "handle", "handle", "handle", "dawdle"]
    assert logged("--depth", 2) == ["main", "handle"]
    assert logged("--skip", "handle") == ["main", "dawdle"]


def test_returns_give_the_time_taken(rv):
    lines = log(rv, "--returns", "--only", "handle", "--only", "dawdle", "--", puppet(),
                input=script("sleep 1 20", "jump", "quick 1"))
    assert [(line.kind, line.name, line.depth) for line in lines[:4]] == [
        ("FUN", "handle", 0), ("FUN", "dawdle", 1), ("RET", "dawdle", 1), ("RET", "handle", 0)]
    assert int(lines[3].took.replace("'", "")) == lines[3].time_ns - lines[0].time_ns >= 20e6
    assert lines[1].stack > lines[0].stack == lines[3].stack > 0
    assert lines[6].took.startswith("at most")


def test_threads_are_merged_in_time_order(rv):
    lines = log(rv, "--repeats", "--", compile_program("breakers/threads.c"), "threads_return")
    assert len({line.tid for line in lines}) > 2
    # Only a thread preempted within a probe comes late.
    late = sum(a.time_ns > b.time_ns for a, b in zip(lines, lines[1:]))
    assert late <= len(lines) // 1000


def test_the_last_line_before_a_hang_and_before_a_crash_is_there(rv):
    process = rv.start("log", "--only", "@puppet", "--", puppet())
    Puppet(process).block(1)
    process.wait_stderr(r"&dawdle\n\Z")
    process.send("\nsubmit 1\nraise 11\n")
    assert "&submit" in process.wait(128 + signal.SIGSEGV).stderr


def test_a_slow_reader_slows_the_program_and_loses_nothing(rv):
    calls = 1_500_000
    read_end, write_end = os.pipe()
    process = rv.start("log", "--repeats", "--only", "handle", "-o", f"/dev/fd/{write_end}", "--",
                       puppet(), pass_fds=[write_end])
    os.close(write_end)
    program = Puppet(process)
    program.send(f"quick {calls}")
    wait_for(lambda: "futex" in open(f"/proc/{program.pid}/wchan").read(), "the program to wait")
    assert "ok" not in process.stdout
    process.close_stdin()
    with open(read_end, "rb") as reader:
        assert int(subprocess.check_output(["grep", "-c", "&handle$"], stdin=reader)) == calls
    process.wait()


def test_a_long_log_is_whole_and_up_to_date_while_it_grows(rv):
    process = rv.start("log", "--repeats", "--only", "handle", "--only", "submit", "-o", "log.txt",
                       "--", puppet())
    program = Puppet(process)
    for count in 1, 2:
        program.do("quick 500001")
        program.do("submit 1")
        wait_for(lambda: (rv.dir / "log.txt").read_bytes().count(b"&submit\n") == count, "the line")
    process.close_stdin()
    process.wait()
    whole = r"FUN +[0-9]+ +[0-9']+ +[0-9']+ &handle"
    assert int(rv.command("grep", "-cEx", whole, "log.txt").stdout) == 1000002


def test_a_closed_pipe_releases_the_program(rv):
    read_end, write_end = os.pipe()
    process = rv.start("log", "--repeats", "-o", f"/dev/fd/{write_end}", "--", puppet(),
                       pass_fds=[write_end])
    os.close(write_end)
    assert os.read(read_end, 4) == b"FUN "
    os.close(read_end)
    program = Puppet(process)
    program.do("quick 1000000")
    program.wait_released()
    program.send("exit 5")
    assert "error" not in process.wait(5).stderr


def test_a_running_process_is_logged_and_left_running(rv):
    program = start_puppet(rv)
    program.block(1)
    process = rv.start("log", "--pid", program.pid, "--returns", "--only", "@puppet", "-o", "-")
    process.wait_stderr(r"^\[ Attached")
    program.unblock()
    program.do("submit 1")
    process.wait_stdout(r"RET.*&submit")
    lines = parse(process.interrupt().stdout)
    assert (lines[0].kind, lines[0].name) == ("RET", "dawdle")
    assert lines[0].took.startswith("at least") and lines[0].depth > 0
    program.wait_released()
    program.do("quick 1")


@pytest.mark.parametrize("words, message", [
    ([], "name a PROGRAM"), (["--pid", "1", "true"], "not both"),
    (["--depth", "0", "true"], "--depth"), (["--duration", "0", "true"], "no time for a call"),
])
def test_wrong_usage(rv, words, message):
    assert message in rv("log", *words, status=2).stderr


def test_an_output_that_cannot_be_written_is_refused_first(rv):
    result = rv("log", "-o", "missing/log.txt", "--", "touch", "ran", status=125)
    assert "missing" in result.stderr and not (rv.dir / "ran").exists()
