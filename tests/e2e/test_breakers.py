"""Programs that break tracers run as they do untraced, and their traces are exact."""
import re
from collections import Counter, defaultdict

import pytest

from harness import C_MATRIX, CXX_MATRIX, ROOT, THOROUGH, Toolchain, compile_program

FOLDER = ROOT / "tests" / "programs" / "breakers"
# Where the kernel is under test more than the compiler, everyday runs take part of the matrix.
SOME = C_MATRIX if THOROUGH else [C_MATRIX[1], C_MATRIX[4], C_MATRIX[6]]
DYNAMIC = [toolchain for toolchain in SOME if "-static" not in toolchain.flags]
TOOLCHAINS = {
    "compiled.c": [*C_MATRIX, Toolchain("gcc", "-O2 -static-pie -fno-plt")],
    "unwinding.c": C_MATRIX,
    "signals.c": SOME,
    "threads.c": SOME,
    "processes.c": SOME,
    "plugins.c": DYNAMIC,
    "exceptions.cc": [*CXX_MATRIX, Toolchain("g++", "-O2 -static-libstdc++ -static-libgcc")],
    "shapes.c": [Toolchain("gcc", "-O2"), Toolchain("gcc", "-O2 -no-pie")],
    "confined.c": [Toolchain("gcc", "-O2"), Toolchain("gcc", "-O2 -static")],
    "segments.c": [Toolchain("gcc", "-O2"), Toolchain("gcc", "-O2 -static")],
}
# The two modes have probes of their own, so the toolchains take turns with them.
MODES = [[], ["--full-execution"]]
CASES = [
    pytest.param(source, scenario, toolchain, MODES[turn % 2], id=f"{scenario}-{toolchain}")
    for source, toolchains in TOOLCHAINS.items()
    for turn, toolchain in enumerate(toolchains)
    for scenario in re.findall(r"^SCENARIO\((\w+)\)", (FOLDER / source).read_text(), re.MULTILINE)
    # With two copies of the unwinder this aborts untraced too.
    if not (scenario == "thread_exit_runs_destructors" and "-static-libgcc" in toolchain.flags)
]


def build(rv, source, toolchain):
    if source == "shapes.c":
        return toolchain.compile(FOLDER / source, FOLDER / "shapes.S")
    if source == "plugins.c":
        for name, level in ("libplugin.so", "-O2"), ("libother.so", "-O0"):
            rv.copy(compile_program(FOLDER / "plugin.c", flags=f"-shared -fPIC {level}", name=name))
        return rv.copy(toolchain.compile(FOLDER / source, flags="-Wl,-rpath,$ORIGIN"))
    return toolchain.compile(FOLDER / source)


def split_output(result):
    """What the program computed, and the callers that it expects of each function."""
    computed, expected = [], defaultdict(Counter)
    for line in result.stdout.splitlines():
        if line.startswith("expect\t"):
            _, name, parent, count = line.split("\t")
            expected[name][parent] += int(count)
        else:
            computed.append(line)
    return computed, expected


def run_both_ways(rv, command, options):
    plain = rv.command(*command, status=None)
    assert plain.status not in (98, 99), plain.stdout
    status = plain.status if plain.status >= 0 else 128 - plain.status
    traced = rv("run", *options, "--", *command, status=status)
    computed, expected = split_output(traced)
    assert computed == split_output(plain)[0]
    assert plain.stderr in traced.stderr
    return expected, traced.stderr


def is_refused(rv, program, name):
    return "skipped" in rv("functions", program, name).stdout


def check(rv, command, options):
    expected, messages = run_both_ways(rv, command, options)
    assert expected
    trace = rv.trace()
    assert trace.stray_ends == 0 and all(span.end_ns is not None for span in trace.spans)
    for name, parents in expected.items():
        found = trace.parents(name)
        if "?" in parents and not found:
            assert is_refused(rv, command[0], name)
        elif "!" in parents and found.total() < parents.total():
            assert re.search(r"^rearview: |[Ll]ost", messages, re.MULTILINE), name
        elif set(parents) & set("*?!"):
            assert found.total() == parents.total(), name
        else:
            assert found == parents, name


@pytest.mark.parametrize("source, scenario, toolchain, options", CASES)
def test_scenario(rv, source, scenario, toolchain, options):
    check(rv, [build(rv, source, toolchain), scenario], options)


@pytest.mark.parametrize("flags", ["-Copt-level=0", "-Copt-level=3"])
def test_rust_panics(rv, flags):
    check(rv, [compile_program(FOLDER / "panics.rs", flags=flags)], [])


@pytest.mark.parametrize("source, scenario", [
    ("compiled.c", "plain"), ("signals.c", "timer_handler"), ("threads.c", "threads_return"),
    ("threads.c", "exec_from_a_thread"), ("processes.c", "spawns"), ("processes.c", "forks"),
    ("processes.c", "sees_the_same_surroundings"), ("plugins.c", "loads_again_and_again"),
    ("confined.c", "stops_being_dumpable"), ("confined.c", "enters_new_namespaces"),
    ("confined.c", "enters_a_sandbox"), ("confined.c", "locks_all_its_memory"),
])
def test_as_an_ordinary_user(rv_user, source, scenario):
    program = rv_user.copy(build(rv_user, source, Toolchain("gcc", "-O2")), "program")
    check(rv_user, [program, scenario], [])


def stripped_program(rv):
    program = rv.copy(Toolchain("gcc", "-O2").compile(FOLDER / "compiled.c"))
    rv.command("objcopy", "--only-keep-debug", program, "compiled.debug")
    rv.command("strip", program)
    return program


def test_stripped_program_is_traced_by_offset(rv):
    program = stripped_program(rv)
    symbols = (line.split() for line in rv.command("nm", "compiled.debug").stdout.splitlines())
    names = {row[2]: f"compiled+{int(row[0], 16):#x}" for row in symbols if len(row) == 3}
    (rv.dir / "compiled.debug").unlink()
    expected, _ = run_both_ways(rv, [program, "cold_parts"], [])
    trace = rv.trace()
    assert trace.parents(names["mostly_hot"]) == {names["cold_parts"]: 10}
    assert trace.parents(names["leaf"]) == {names["mostly_hot"]: expected["leaf"].total()}
    assert not trace.named(names["mostly_hot.cold"])


def test_stripped_program_takes_names_from_its_debuglink(rv):
    program = stripped_program(rv)
    rv.command("objcopy", "--add-gnu-debuglink=compiled.debug", program)
    check(rv, [program, "plain"], [])
