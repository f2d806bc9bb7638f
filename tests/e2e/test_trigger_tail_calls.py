"""A watched call lasts until it returns to its caller, through any tail calls."""
import json

import pytest
from harness import compile_program
from puppetry import hits, need_breakpoints, source_option
from viewer import Viewer

SLOW_NS = 400_000_000


@pytest.fixture(params=["calls", "sample"])
def source(request, rv):
    return source_option(rv, request.param)


def program(cc="gcc", flags="-O2"):
    return compile_program("tail_calls.c", cc=cc, flags=flags)


def test_the_callees_count_but_not_their_other_calls(rv, source):
    done = rv("run", source, "--trigger", "handle>300ms", "--multi-snapshot", program(),
              "quick", "direct", "slow", "quick")
    [hit] = hits(rv)
    assert (hit["kind"], hit["arg1"]) == ("slow", 42) and hit["duration_ns"] >= SLOW_NS
    assert "Watched handle: 21 times" in done.stderr and "not counted" not in done.stderr


@pytest.mark.parametrize("cc, flags", [
    ("gcc", "-O2 -fcf-protection=full"), ("gcc", "-Os -static"), ("clang", "-Os"),
])
def test_a_return_is_told_from_a_tail_call(rv, source, cc, flags):
    rv("run", source, "--trigger", "sometimes>300ms", "--multi-snapshot", program(cc, flags),
       "sometimes")
    assert [hit["arg1"] for hit in hits(rv)] == [3]


def test_a_callee_does_not_end_a_call_that_was_left(rv, source):
    rv("run", source, "--trigger", "handle>300ms", program(), "escape", "direct")
    assert hits(rv) == []


def test_caller_and_callee_are_both_watched(rv, source):
    rv("run", source, "--trigger", "handle>300ms", "--trigger", "work>300ms", "--multi-snapshot",
       program(), "direct", "slow")
    assert [hit["arg1"] for hit in hits(rv)] == [1, 42, 2042]


def test_a_call_is_stuck_in_its_callee(rv, source):
    tracer = rv.start("run", source, "--trigger", "handle>10ms", program(), "stuck")
    tracer.wait_stderr(r"^Wrote")
    assert [(hit["kind"], hit["arg1"]) for hit in hits(rv)] == [("stuck", 6)]


def test_the_explanation_covers_the_callees(rv):
    done = rv("run", "--trigger", "handle", "--slowest", 1, program(), "quick", "slow")
    assert "with its tail call of work" in done.stderr
    [hit] = rv.report()["notes"]["hits"]
    assert (hit["function"], hit["tail_call"]) == ("handle", "work")
    for words in [], ["--function", "handle"]:
        explanation = json.loads(rv("explain", "--json", *words).stdout)
        assert explanation["duration_ns"] >= SLOW_NS
        assert explanation["causes"][0]["path"][:2] == ["work", "usleep"]
        assert "timed handle through its tail call of work" in explanation["notes"][0]
    assert json.loads(rv("explain", "--json", "--rank", 2).stdout)["duration_ns"] < SLOW_NS
    span = Viewer(rv).api("trigger", hit=0)
    assert span["end_ns"] - span["start_ns"] == explanation["duration_ns"]


def test_a_call_that_is_slow_before_its_tail_call_too_is_explained_whole(rv):
    rv("run", "--trigger", "halves>300ms", program(), "halves")
    explanation = json.loads(rv("explain", "--json").stdout)
    assert (explanation["function"], explanation["duration_ns"]) == (
        "halves", hits(rv)[0]["duration_ns"])
    assert not any("--snapshot-size" in note for note in explanation["notes"])


@pytest.mark.parametrize("options", [["--budget", "1%"], ["--only", "main"]])
def test_callees_keep_their_probes(rv, options):
    rv("run", "--trigger", "handle>300ms", *options, program(), "busy", "slow")
    assert [hit["arg1"] for hit in hits(rv)] == [42]


def test_a_tail_call_through_the_got(rv):
    rv("run", "--trigger", "symbol:handle>300ms", compile_program("tail_calls.rs"))
    assert [hit["arg1"] for hit in hits(rv)] == [7]


@pytest.mark.parametrize("name, words", [
    ("to_library", "to usleep, because the loader"), ("by_pointer", "through a pointer"),
])
def test_what_cannot_be_followed_is_warned_of(rv, source, name, words):
    done = rv("run", source, "--trigger", f"{name}>1s", program())
    assert f"warning: {name} may end in a tail call whose time is not counted: {words}" in (
        done.stderr)


def test_a_skipped_callee_stays_unpatched(rv):
    done = rv("run", "--trigger", "handle>1s", "--skip", "work", program(), "quick")
    assert "to work (made by middle), because --skip" in done.stderr
    assert "work" not in rv.trace().counts()


def test_too_few_breakpoints_are_warned_of(rv):
    need_breakpoints(rv)
    (rv.dir / "exits.S").write_text("""
        .globl main
        .type main, @function; .type many, @function
        main: xor %eax, %eax; jmp many
        many: jz 1f; ret; 1: jz 2f; ret; 2: jz 3f; ret; 3: ret
        .section .note.GNU-stack
    """)
    done = rv("run", "--sampling", "--trigger", "main>1s", compile_program(rv.dir / "exits.S"))
    assert "to many, because there are too few hardware breakpoints" in done.stderr


def test_callees_leave_breakpoints_for_another_modules_trigger(rv):
    need_breakpoints(rv)
    (rv.dir / "exits.S").write_text("""
        .globl main
        .type main, @function; .type first, @function; .type two, @function
        main: push %rax; call first; call getppid@PLT; pop %rax; xor %eax, %eax; ret
        first: xor %eax, %eax; jmp two
        two: jz 1f; ret; 1: ret
        .section .note.GNU-stack
    """)
    done = rv("run", "--sampling", "--trigger", "first>10s", "--trigger", "getppid@libc>10s",
              compile_program(rv.dir / "exits.S"))
    assert "to two, because there are too few hardware breakpoints" in done.stderr
    assert [watched["timed"] for watched in rv.report()["notes"]["watched"]] == [1, 1]
