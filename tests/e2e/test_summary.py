"""The counts and the advice that are printed after a recording."""
import json
import re

import pytest

from harness import compile_program
from puppetry import puppet, script, start_puppet


@pytest.mark.parametrize("trigger, commands, count", [
    ("handle>100s", ["quick 5"], "5 times"),
    ("handle>100s", ["quick 5", "jump 1", "jump 2", "quick 1"], "8 times, 6 of them timed"),
    ("submit..reply>100s", ["submit 1", "submit 2", "submit 3", "reply 3"],
     "3 times, 1 of them timed"),
])
def test_the_watched_line_says_how_many_were_timed(rv, trigger, commands, count):
    done = rv("run", "--trigger", trigger, puppet(), input=script(*commands))
    assert f"Watched {trigger.split('>')[0]}: {count}; p50" in done.stderr


def test_the_call_in_progress_at_the_end_is_not_remarked_on(rv):
    program = start_puppet(rv)
    tracer = rv.attach(program.pid, "--trigger", "handle>100s")
    program.do("quick 5")
    program.block(1)
    assert "Watched handle: 6 times; p50" in tracer.interrupt(3).stderr


def test_a_short_history_of_samples_names_the_cap_too(rv):
    if not json.loads(rv("doctor", "--json").stdout)["breakpoints"]["works"]:
        pytest.skip("triggers without probes need hardware breakpoints")
    program = start_puppet(rv)
    tracer = rv.attach(program.pid, "--source", "sample", "--max-memory", 64, "--snapshot-size",
                       64, "--trigger", "submit..reply>1ms")
    program.do("submit 1", "spin 1 500", "reply 1")
    assert re.search(r"ring was too short.*--max-memory", tracer.wait().stderr)


@pytest.mark.parametrize("options, named", [
    (["--snapshot-size", "64k"], ["--snapshot-size"]),
    (["--max-memory", "256k", "--snapshot-size", "2G"], ["--max-memory"]),
    (["--max-memory", "256k", "--snapshot-size", "64k"], ["--snapshot-size", "--max-memory"]),
])
def test_a_short_ring_gets_the_options_that_limit_it(rv, options, named):
    def record(*more):
        return rv("run", "--trigger", "busy>1us", *options, *more, "--only", "busy", "--only",
                  "tiny", compile_program("many_calls.c"), 125_000).stderr

    advice = re.search(r"ring was too short.*; (.*) would hold it all", record())
    assert advice and advice[1].split()[::2] == named
    assert f"Record with {advice[1]} to" in rv("explain").stdout
    assert "too short" not in record(*advice[1].split())
    assert rv.trace().counts()["tiny"] == 125_000
