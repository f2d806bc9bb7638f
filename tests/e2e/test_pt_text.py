"""The text of `perf script`, from magic-trace's recordings on real hardware."""
import re
from collections import Counter

import pytest

from harness import compile_program, shared_data

# Each with its number of call lines and of errors.
BRANCH_FILES = {
    "hello_world_userspace.perf": (717, 0),
    "demo_with_branch_misses.perf": (1164, 0),
    "page_fault.perf": (131, 1),
    "btree_rebalance_decode_error.perf": (10, 2),
    "memmove_decode_error.perf": (2, 1),
    "simple_gogo.perf": (11, 0),
    "ocaml_exceptions.perf": (21, 0),
    "ocaml_exceptions_poptrap_corner_case.perf": (1, 0),
    "v1.0.1/hello_world_userspace.perf": (34, 0),
    "v1.0.1/page_fault.perf": (131, 1),
    "v1.0.1/btree_rebalance_decode_error.perf": (10, 2),
    "v1.0.1/memmove_decode_error.perf": (2, 1),
    "from-history/hello_world_with_kernel_tracing.2022-04-13.perf": (934, 0),
}


def decode(rv, name):
    assert "skipped" not in rv("decode", shared_data(f"magic-trace/{name}")).stderr
    return rv.trace()


def shape(trace):
    return [(span.path, span.start_ns, span.end_ns) for span in trace.spans]


@pytest.mark.parametrize("name", BRANCH_FILES)
def test_every_call_line_is_a_span_under_its_caller(rv, name):
    trace = decode(rv, name)
    text = shared_data(f"magic-trace/{name}").read_text()
    calls = re.findall(r" call +\w+ (.*?)(?:\+0x\w+)?(?: \(\S+\))? => +\w+ (.*?)"
                       r"(?:\+0x\w+)?(?: \(\S+\))?$", text, re.MULTILINE)
    errors = [mark for mark in trace.instants if mark.name == "[lost: Overflow packet]"]
    assert (len(calls), len(errors)) == BRANCH_FILES[name]
    expected = Counter((re.sub(r"\.cold.*", "", caller), callee) for caller, callee in calls
                       if not re.search("@plt|_thunk|unknown", caller + callee))
    if name.startswith("from-history"):
        expected["check_match", "strcmp"] -= 1  # The line of one call of check_match is missing.
    assert not expected - Counter((span.parent.name, span.name) for span in trace.spans
                                  if span.parent)
    assert not trace.stray_ends and all(span.end_ns is not None for span in trace.spans)


@pytest.mark.parametrize("name", ["page_fault.perf", "btree_rebalance_decode_error.perf",
                                  "memmove_decode_error.perf"])
def test_the_old_layout_reads_as_the_new(rv, name):
    assert shape(decode(rv, name)) == shape(decode(rv, f"v1.0.1/{name}"))


def test_a_process_from_its_start(rv):
    trace = decode(rv, "hello_world_userspace.perf")
    assert (trace.counts()["[syscall]"], trace.counts()["[untraced]"]) == (26, 115)
    assert trace.named("main")[0].path == ["_start", "__libc_start_main", "main"]
    assert not [name for name in trace.counts() if "@plt" in name]
    assert rv.perfetto_check()["slice"] == len(trace.spans)


def test_extra_events_are_marks_and_the_frequency_a_counter(rv):
    trace = decode(rv, "demo_with_branch_misses.perf")
    assert Counter(mark.name for mark in trace.instants) == {"branch-misses": 1723}
    assert trace.instants[0].args == {"count": 50, "function": "dl_open_worker"}
    assert rv.perfetto("select value from counter") == [["4706"]]


def test_an_iret_with_no_entry_reveals_the_interrupted_function(rv):
    fault = decode(rv, "page_fault.perf").named("exc_page_fault")[0]
    assert fault.path[1:] == ["_fini", "asm_exc_page_fault", "exc_page_fault"]


def test_kernel_frames_end_when_user_code_goes_on(rv):
    trace = decode(rv, "from-history/hello_world_with_kernel_tracing.2022-04-13.perf")
    assert (trace.counts()["__entry_text_start"], trace.counts()["asm_exc_page_fault"]) == (28, 27)
    assert not [span for span in trace.spans if "__entry_text_start" in span.path[:-2]]


def test_a_goroutine_goes_on_without_the_schedulers_frames(rv):
    trace = decode(rv, "simple_gogo.perf")
    assert trace.named("runtime.releaseSudog")[0].path == [
        "runtime.gcenable", "runtime.chanrecv1", "runtime.chanrecv", "runtime.releaseSudog"]
    assert trace.counts()["runtime.chanrecv"] == trace.counts()["runtime.gopark"] == 1


def test_an_ocaml_raise_closes_every_frame_above_its_handler(rv):
    root, *raisers = decode(rv, "ocaml_exceptions.perf").spans
    assert [span.depth for span in raisers] == [*range(1, 22)]
    assert {span.end_ns for span in raisers} == {23} and root.end_ns == 24
    trace = decode(rv, "ocaml_exceptions_poptrap_corner_case.perf")
    assert [span.depth for span in trace.spans] == [0, 1]


@pytest.mark.parametrize("name, samples, frames", [("c_demo_sampling.perf", 530, 5739),
                                                   ("ocaml_demo_sampling.perf", 71, 303)])
def test_samples(rv, name, samples, frames):
    path = shared_data(f"magic-trace/{name}")
    stacks = [";".join(reversed(re.findall(r"^\t *\w+ (.*?)(?:\+0x\w+)? \(", sample, re.MULTILINE)))
              for sample in path.read_text().split("\n\n") if sample.strip()]
    assert (len(stacks), sum(stack.count(";") + 1 for stack in stacks)) == (samples, frames)
    assert f"{samples} events" in rv("decode", path).stderr
    folded = rv("export", "--format", "folded", "-o", "-").stdout.splitlines()
    assert {line.rsplit(" ", 1)[0] for line in folded} == set(stacks)


def test_line_endings_headers_and_unknown_lines_change_nothing(rv):
    name = "v1.0.1/hello_world_userspace.perf"
    whole = shape(decode(rv, name))
    lines = shared_data(f"magic-trace/{name}").read_text().splitlines()
    lines[100:100] = ["", "Warning: what is this?", "x" * 300000, "1/1 2.5: sideways 1 a => 2 b"]
    result = rv("decode", "-", input="\ufeff# captured on: today\r\n" + "\r\n".join(lines))
    assert "skipped 3 lines that were not understood, the first at line 103" in result.stderr
    assert shape(rv.trace()) == whole


def test_an_executable_gives_lines_and_a_perf_map_names(rv):
    (rv.dir / "perf-7.map").write_text("0x5000 100 jitted <b>\n")
    text = ("7/7 1.000000001: call 1010 main+0x10 => 2000 leaf+0x0\n"
            "7/7 1.000000005: call 2010 leaf+0x10 => 5000 [unknown]\n")
    rv("decode", "--executable", compile_program("pt_flow.c"), "--perf-map-file", "perf-7.map",
       "-", input=text)
    trace = rv.trace()
    assert trace.spans[-1].path == ["main", "leaf", "jitted <b>"]
    assert re.search(r"pt_flow.c:\d+", trace.named("leaf")[0].category)
