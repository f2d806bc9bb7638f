"""Stacks from Intel PT, against single-stepping, perf's own decoder and the calls source."""
import dataclasses
import re
from collections import Counter, defaultdict

import pytest

from harness import C_MATRIX, THOROUGH, compile_program, need_tool
from pt import KERNEL_FUNCTIONS, Settings, simulate, single_step

FIELDS = "pid,tid,time,flags,ip,addr,sym,symoff,synth,dso,event,period"
VARIANTS = {
    "normal": Settings(),
    "low": Settings(cycles=False, mtc_shift=3),
    "high": Settings(return_compression=False),
    "deferred-tips": Settings(defer_tips=True),
    "many-sync-points": Settings(psb_bytes=64),
    "per-cpu": Settings(cpus=2, psb_bytes=256),
}


def flow(mode):
    return single_step(compile_program("pt_flow.c"), mode)


def decode(rv, steps, settings=Settings()):
    simulate(steps, settings).write(rv.dir / "perf.data")
    assert "warning" not in rv("decode", "perf.data").stderr
    return rv.trace()


def own_calls(trace, steps):
    """By thread: the spans of the program's own functions, each with its path among them."""
    own = set(steps.functions.values())
    calls = defaultdict(list)
    for span in trace.spans:
        if span.name in own and not span.resumed:
            calls[span.tid].append((tuple(name for name in span.path if name in own), span))
    return calls


def paths(calls):
    return {tid: [call[0] for call in own] for tid, own in calls.items()}


def assert_true_stacks(trace, steps):
    assert paths(own_calls(trace, steps)) == paths(steps.calls())


def perf_script(rv):
    words = "script", "-i", "perf.data", "--ns", "--itrace=bep", "-F", FIELDS
    return rv.command(need_tool("perf"), *words, env={"HOME": str(rv.dir)}).stdout


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("mode", ["calls", "jumps", "threads"])
def test_stacks_equal_the_single_stepped_truth(rv, mode, variant):
    steps = flow(mode)
    assert_true_stacks(decode(rv, steps, VARIANTS[variant]), steps)


@pytest.mark.parametrize("toolchain", C_MATRIX if THOROUGH else C_MATRIX[::3], ids=str)
@pytest.mark.parametrize("mode", ["calls", "jumps"])
def test_every_compiler(rv, toolchain, mode):
    steps = single_step(toolchain.compile("pt_flow.c"), mode)
    assert_true_stacks(decode(rv, steps), steps)


def test_retpolines_are_no_frames(rv):
    flags = "-O2 -mindirect-branch=thunk -mfunction-return=thunk -fcf-protection=none"
    steps = single_step(compile_program("pt_flow.c", flags=flags), "once")
    trace = decode(rv, steps)
    assert_true_stacks(trace, steps)
    assert trace.parents("choose") == {"round_of_calls": 12}
    assert not [name for name in trace.counts() if "thunk" in name]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("mode", ["jumps", "threads"] if THOROUGH else ["threads"])
def test_perf_accepts_the_file_and_its_text_gives_the_same_stacks(rv, mode, variant):
    steps = flow(mode)
    direct = own_calls(decode(rv, steps, VARIANTS[variant]), steps)
    text = perf_script(rv)
    assert "instruction trace error" not in text
    calls = sum(getattr(entry, "kind", "") in ("call", "icall") for entry in steps.log)
    assert len(re.findall(r"branches:\w*: +call ", text)) == calls
    assert "warning" not in rv("decode", "-", input=text).stderr
    from_text = own_calls(rv.trace(), steps)
    assert paths(from_text) == paths(direct)
    differences = [abs(ours.start_ns - theirs.start_ns) for tid in direct
                   for (_, ours), (_, theirs) in zip(direct[tid], from_text[tid])
                   if "estimated" not in {**ours.args, **theirs.args}]
    # The two count cycles in their own ways, and must meet again at each MTC packet.
    assert max(differences, default=0) < 40


@pytest.mark.parametrize("mode", ["calls", "jumps", "threads", "coroutines"])
def test_stacks_equal_those_of_the_calls_source(rv, mode):
    steps = flow(mode)
    from_pt = paths(own_calls(decode(rv, steps), steps))
    rv("run", "--full-execution", "--", steps.program, mode)
    # That source also draws a coroutine under the frames that resumed it.
    resumer = "main", "coroutines", "transfer"
    from_calls = [[path[3:] if path[:3] == resumer and path[3:] else path for path in thread]
                  for thread in paths(own_calls(rv.trace(), steps)).values()]
    assert sorted(from_pt.values()) == sorted(from_calls)


@pytest.mark.parametrize("variant, estimate_ns", [("normal", 60), ("high", 60), ("low", 330)])
def test_times_are_true_or_marked_as_estimated(rv, variant, estimate_ns):
    steps = flow("calls")
    recording = simulate(steps, VARIANTS[variant])
    (truth,) = steps.calls().values()
    (found,) = own_calls(decode(rv, steps, VARIANTS[variant]), steps).values()
    origin_ns = recording.times_ns[truth[0].entry]
    errors = defaultdict(list)
    for call, (_, span) in zip(truth, found):
        error_ns = abs(span.start_ns - (recording.times_ns[call.entry] - origin_ns))
        errors["estimated" in span.args].append(error_ns)
    assert max(errors[True]) <= estimate_ns
    assert max(errors[False], default=0) <= 2
    assert bool(errors[False]) == (variant != "low")


def test_frames_that_are_no_calls_and_those_that_are_no_functions(rv):
    trace = decode(rv, flow("calls"))
    assert not [name for name in trace.counts() if "@plt" in name or ".cold" in name]
    assert trace.parents("complain") == {"mostly_warm": len(trace.named("complain"))}
    assert len(trace.named("drain")) == 8
    assert trace.named("[syscall]")[-2].path[:2] == ["main", "calls"]
    assert "getppid" in trace.named("[syscall]")[-2].parent.name
    assert "pt_flow.c" in trace.named("leaf")[0].category


def test_a_stripped_program_has_the_same_shape(rv):
    program = compile_program("pt_flow.c")
    named = decode(rv, single_step(program, "once"))
    rv.command(need_tool("strip"), "-o", "stripped", program)
    rv("decode", "--executable", "stripped", "perf.data")
    bare = rv.trace()
    assert bare.spans[0].name.startswith("stripped+0x")
    assert [span.depth for span in bare.spans] == [span.depth for span in named.spans]


def test_callers_that_were_never_seen_start_with_the_trace(rv):
    trace = decode(rv, single_step(compile_program("pt_flow.c"), "once", start="complain"))
    first = trace.named("complain")[0]
    assert first.path == ["main", "round_of_calls", "choose", "mostly_warm", "complain"]
    assert "inferred" in first.parent.args and "inferred" not in first.args
    assert trace.named("main")[0].start_ns == 0


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_an_exception_lands_in_the_frame_that_catches_it(rv, compiler):
    program = compile_program("pt_exceptions.cc", cc=compiler, flags="-O2 -static")
    steps = single_step(program, start="scenario")
    trace = decode(rv, steps)
    assert_true_stacks(trace, steps)
    assert [span.path.count("descend") for span in trace.named("note")] == [4, 2, 2, 1, 0]


def test_coroutines_keep_their_own_callers(rv):
    steps = flow("coroutines")
    (calls,) = paths(own_calls(decode(rv, steps), steps)).values()
    counts = Counter(calls)
    assert counts["producer", "produce", "ping"] == 3
    assert counts["consumer", "mostly_warm"] == 3
    assert counts["main", "coroutines", "recurse"] == 8
    assert [counts["producer", ], counts["consumer", ], counts["main", ]] == [1, 1, 1]


def test_goroutines_keep_their_own_callers(rv):
    steps = single_step(compile_program("pt_goroutines.go"), start="main.scenario")
    trace = decode(rv, steps)
    assert [span.path[-3:] for span in trace.named("main.onPing")] == 3 * [
        ["main.scenario", "main.ask", "main.onPing"]]
    assert [span.path[-3:] for span in trace.named("main.onPong")] == 3 * [
        ["main.ponger", "main.answer", "main.onPong"]]
    assert not [span for span in trace.named("main.onPong") if "main.ask" in span.path]
    # Growing the stack runs a function's start twice, and is neither a call nor a switch.
    assert trace.named("runtime.copystack")
    assert [span.path.count("main.grow") for span in trace.named("main.grow")] == [*range(1, 14)]


def test_a_child_has_its_parents_code_until_it_runs_exec(rv):
    steps = single_step(compile_program("pt_flow.c", flags="-O2 -static"), "family")
    trace = decode(rv, steps)
    (parent, child), found = steps.calls(), paths(own_calls(trace, steps))
    assert found[parent] == paths(steps.calls())[parent]
    assert ("family", "recurse") in found[child]
    assert found[child][-1] == ("main", "round_of_calls", "drain")
    assert trace.named("round_of_calls")[0].path[0] == "_start"
    assert (trace.thread_names[parent], trace.thread_names[child]) == ("pt_flow", "again")


@pytest.mark.parametrize("psb_bytes", [64, 2048])
def test_the_kernel_nests_under_the_code_that_entered_it(rv, psb_bytes):
    steps = flow("jumps")
    trace = decode(rv, steps, Settings(kernel=True, psb_bytes=psb_bytes))
    assert_true_stacks(trace, steps)
    kinds = Counter(getattr(entry, "kind", "") for entry in steps.log)
    assert trace.parents("handle") == {"enter_by_syscall": kinds["syscall"],
                                       "enter_by_interrupt": kinds["interrupt"]}
    assert not set(trace.named("on_signal")[0].path) & set(KERNEL_FUNCTIONS)


def test_user_stacks_survive_a_kernel_whose_code_is_missing(rv):
    steps = flow("jumps")
    simulate(steps, Settings(kernel=True, psb_bytes=64)).write(rv.dir / "perf.data")
    assert "record with --kcore" in rv("decode", "perf.data/data").stderr
    assert_true_stacks(rv.trace(), steps)


def test_an_overflow_is_a_gap_and_the_stack_is_found_again(rv):
    steps = flow("calls")
    (truth,) = steps.calls().values()
    dropped = range(truth[200].entry, truth[300].entry)
    simulate(steps, dataclasses.replace(Settings(), overflow=dropped)).write(rv.dir / "perf.data")
    assert re.findall(r"code \d+: .*", perf_script(rv)) == ["code 7: Overflow packet"]
    assert "1 gap is marked in the trace: the CPU's" in rv("decode", "perf.data").stderr
    trace = rv.trace()
    (found,) = own_calls(trace, steps).values()
    seen = [path for path, span in found if "inferred" not in span.args or not span.start_ns]
    true_paths = [call.path for call in truth]
    assert seen[:195] == true_paths[:195]
    assert seen[-len(truth[300:]):] == true_paths[300:]
    assert "unfinished" in trace.named("main")[0].args
    assert rv.report()["lost_events"] > 0
