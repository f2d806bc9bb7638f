"""--filter keeps what lies between two calls, and never costs a recording."""
import re

import pytest

from harness import compile_program
from puppetry import hits, puppet, script, start_puppet


def test_filter_keeps_what_lies_between_two_calls(rv):
    commands = script("quick 1", "submit 1", "quick 10", "reply 1", "quick 100")
    rv("run", "--filter", "(submit reply)", puppet(), input=commands)
    assert rv.trace().counts()["handle"] == 10
    rv("run", puppet(), input=commands)
    rv("decode", "trace.fxt", "-filter", "(reply submit)", "-o", "rest.fxt")
    assert rv.trace("rest.fxt").counts()["handle"] == 100
    assert rv.trace("rest.fxt").stray_ends == 0


@pytest.mark.parametrize("words, status, message", [
    (["(sumbit reply)"], 125, r"--filter: .*sumbit.*submit"),
    (["(submit relpy)"], 125, r"--filter: .*relpy.*reply"),
    (["(submit only_inlined)"], 125, "inlined"),
    (["(. reply)"], 125, "the program has neither"),
    (["(submit reply)", "--skip", "rep*"], 2, "calls of reply, which --skip leaves out"),
    (["(submit reply)", "--source", "sample"], 2, "--filter needs calls"),
])
def test_a_filter_that_cannot_work_is_refused_beforehand(rv, words, status, message):
    done = rv("run", "--filter", *words, "--", puppet(), status=status)
    assert re.search(message, done.stderr, re.S) and "ready" not in done.stdout


def test_attach_checks_the_names_too(rv):
    program = start_puppet(rv)
    done = rv("attach", "--pid", program.pid, "--filter", "(submit relpy)", status=1)
    assert "reply" in done.stderr and "Attached" not in done.stderr


def test_its_functions_have_probes_whatever_only_says(rv):
    rv("run", "--filter", "(submit reply)", "--only", "handle", puppet(),
       input=script("quick 1", "submit 1", "quick 10", "reply 1", "quick 100"))
    assert rv.trace().counts() == {"submit": 1, "handle": 10}


def test_a_recording_with_no_call_of_start_is_written_whole(rv):
    done = rv("run", "--filter", "(submit reply)", "--trigger", "handle>1ms", puppet(),
              input=script("sleep 4 20"))
    assert "not filtered, because the recording has no call of 'submit'" in done.stderr
    assert [hit["arg1"] for hit in hits(rv)] == [4] and rv.trace().counts()["handle"] == 1
    rv("decode", "trace.fxt", "--filter", "(submit reply)", "-o", "none.fxt", status=1)


def test_a_window_that_never_closes_is_reported(rv):
    done = rv("run", "--filter", "(submit reply)", puppet(), input=script("submit 1", "quick 2"))
    assert "no call of 'reply', so --filter keeps all after" in done.stderr


def record_hot_windows(rv, *options):
    program = rv.start_command(compile_program("hot_windows.c"))
    program.wait_stdout("^served")
    tracer = rv.attach(program.pid, "--snapshot-size", "1M", *options)
    return program, tracer


def test_the_budget_leaves_its_functions(rv):
    program, tracer = record_hot_windows(rv, "--filter", "(start stop)")
    tracer.wait_stderr("the budget cannot be met, because the functions of --filter")
    program.wait_stdout("^served", program.stdout.count("served") + 2)
    tracer.interrupt()
    report = rv.report()
    assert not {"start", "stop"} & {drop["name"] for drop in report["notes"]["dropped"]}
    counts = rv.trace().counts()
    assert counts["start"] > 1000 and "outside" not in counts


def test_decoding_says_if_the_budget_had_dropped_them(rv):
    program, tracer = record_hot_windows(rv, "--trigger", "start>100s")
    tracer.wait_stderr("the budget cannot be met")
    program.wait_stdout("^served", program.stdout.count("served") + 2)
    tracer.interrupt(3)
    done = rv("decode", "trace.fxt", "--filter", "(start stop)", "-o", "part.fxt")
    assert "--filter misses the later calls of stop" in done.stderr
