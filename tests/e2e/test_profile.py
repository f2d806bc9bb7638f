"""`rearview profile`: shares, stacks, outputs and bad input, with both samplers."""
import collections
import os
import pty
import re
import signal
from pathlib import Path

import pytest

from harness import compile_program, need_file, need_namespaces, need_root, need_tool, wait_for

SAMPLERS = ["perf", "ptrace"]
both_samplers = pytest.mark.parametrize("sampler", SAMPLERS)


def flat(text):
    lines = text.splitlines()
    assert all(re.fullmatch(r"\d{10}\t.+", line) for line in lines), text
    counts = [int(line[:10]) for line in lines]
    assert counts == sorted(counts, reverse=True)
    return collections.Counter({line[11:]: int(line[:10]) for line in lines})


class Stacks:
    """The stacks of a folded file, each from the outermost frame."""

    def __init__(self, text):
        pairs = (line.rsplit(" ", 1) for line in text.splitlines())
        self.weights = [(stack.split(";"), int(weight)) for stack, weight in pairs]
        self.total = sum(weight for _, weight in self.weights)

    def share(self, *names):
        """The percentage of stacks that have these frames in this order."""
        def has(stack):
            rest = iter(stack)
            return all(name in rest for name in names)
        return 100 * sum(weight for stack, weight in self.weights if has(stack)) / self.total


def profile(rv, *words, **options):
    result = rv("profile", "--format", "folded", *words, **options)
    return Stacks(result.stdout), result


@pytest.fixture
def sampled():
    return compile_program("sampled.c")


@pytest.fixture(autouse=True)
def perf_is_allowed(request):
    level = Path("/proc/sys/kernel/perf_event_paranoid")
    forbidden = not level.exists() or (int(level.read_text()) > 2 and os.geteuid() != 0)
    if forbidden and "perf" in request.node.name:
        pytest.skip("perf events are forbidden")


@pytest.mark.alone
@both_samplers
@pytest.mark.parametrize("flags", ["-O2 -fPIE -pie", "-O2 -static"])
def test_known_split_is_measured_within_two_points(rv_user, sampler, flags):
    program = rv_user.copy(compile_program("split.c", flags=flags + " -fomit-frame-pointer"))
    # One long round leaves nothing to chance.
    result = rv_user("profile", "--sampler", sampler, program, 1, 60_000_000)
    counts = flat(result.stdout)
    truth = re.search(r"sixty (\S+) thirty (\S+) ten (\S+) seconds (\S+)", result.stderr)
    for index, name in enumerate(["sixty", "thirty", "ten"]):
        assert 100 * counts[name] / counts.total() == pytest.approx(float(truth[index + 1]), abs=2)
    assert counts.total() == pytest.approx(1000 * float(truth[4]), rel=0.1)


@both_samplers
@pytest.mark.parametrize("place, frames", [
    ("signal", ["main", "in_signal", "raise", "handler", "burn"]),
    ("bare", ["main", "in_bare_signal", "raise", "handler", "burn"]),
    ("library", ["main", "in_library", "compare_slowly", "burn", "spin"]),
    ("vdso", ["main", "in_vdso", "now_ms", "clock_gettime"]),
])
def test_stacks_are_whole(rv, sampled, sampler, place, frames):
    stacks, _ = profile(rv, "--sampler", sampler, sampled, place, 200)
    assert stacks.share("_start", *frames) > 70
    assert stacks.share("[truncated]") < 3


@pytest.mark.parametrize("cc, flags", [
    ("gcc", "-O2 -fno-asynchronous-unwind-tables"),
    ("gcc", "-O2 -fno-asynchronous-unwind-tables -gz"),
    ("gcc", "-O2 -no-pie -fno-pie -gdwarf-4"),
    ("clang", "-O2 -fuse-ld=lld"),
])
def test_other_layouts_and_debug_frame(rv, cc, flags):
    stacks, _ = profile(rv, compile_program("sampled.c", cc=cc, flags=flags), "library", 150)
    assert stacks.share("_start", "main", "in_library", "compare_slowly", "burn", "spin") > 80


def test_lists_count_inlined_code_with_its_function_unless_asked(rv, sampled):
    assert flat(rv("profile", sampled, "library", 100).stdout).most_common(1)[0][0] == "burn"
    inlined = flat(rv("profile", "--inline", sampled, "library", 100).stdout)
    assert inlined.most_common(1)[0][0] == "spin"
    assert profile(rv, "--no-inline", sampled, "library", 100)[0].share("spin") == 0


def test_deep_stack_is_whole_with_ptrace_and_marked_with_perf(rv, sampled):
    stacks, _ = profile(rv, "--sampler", "ptrace", sampled, "depth", 100)
    assert stacks.share("main", *["recurse"] * 501, "burn") > 80
    stacks, result = profile(rv, "--sampler", "perf", sampled, "depth", 100)
    assert stacks.share("[truncated]", "recurse", "burn") > 80
    assert "lack their outer frames" in result.stderr


@both_samplers
def test_frame_pointer_mode(rv, sampler):
    program = compile_program("sampled.c", flags="-O0")
    stacks, _ = profile(rv, "--sampler", sampler, "--callgraph-mode", "fp", program, "family", 100)
    assert stacks.share("main", "in_family", "in_child", "burn") > 20


@pytest.mark.alone
@both_samplers
@pytest.mark.parametrize("options, parts", [
    ([], ["in_thread", "in_child"]),
    (["--main-thread"], ["in_child"]),
    (["--no-children"], ["in_thread"]),
    (["--main-thread", "--no-children"], []),
])
def test_threads_and_children(rv, sampled, sampler, options, parts):
    stacks, _ = profile(rv, "--sampler", sampler, *options, sampled, "family", 120)
    for part in "in_thread", "in_child":
        expected = 100 / (len(parts) + 1) if part in parts else 0
        assert stacks.share(part, "burn") == pytest.approx(expected, abs=8 if expected else 0)


@pytest.mark.alone
@both_samplers
def test_programs_of_a_script(rv, sampled, sampler):
    script = f"{sampled} signal 100; exec {sampled} library 100"
    stacks, _ = profile(rv, "--sampler", sampler, "sh", "-c", script)
    assert stacks.share("main", "in_signal") > 35 and stacks.share("main", "in_library") > 35


@both_samplers
def test_running_process_with_a_deleted_binary(rv, sampled, sampler):
    program = rv.copy(sampled)
    target = rv.start_command(program, "family", 60_000)
    target.wait_stdout("started")
    program.unlink()
    stacks, result = profile(rv, "--sampler", sampler, "-p", target.pid, "--duration", "400ms")
    assert "[ Attached" in result.stderr
    assert min(stacks.share(part, "burn", "spin") for part in ["in_thread", "in_child"]) > 10
    assert target.alive() and "TracerPid:\t0" in Path(f"/proc/{target.pid}/status").read_text()


@pytest.mark.alone
@both_samplers
def test_library_loaded_where_another_was(rv, sampled, sampler):
    plugins = [compile_program("sampled_plugin.c", name=f"{name}.so",
                               flags=f"-O2 -shared -fPIC -DWORK={name} -DSTEP={step}")
               for name, step in [("first", 1), ("second", 2)]]
    stacks, _ = profile(rv, "--sampler", sampler, sampled, "plugins", 150, *plugins)
    for name in "first", "second":
        assert stacks.share("main", "plugin_entry", name) == pytest.approx(50, abs=10)


@pytest.mark.alone
@both_samplers
@pytest.mark.parametrize("flags", ["-O2", "-O0"])
def test_wall_time(rv, sampler, flags):
    program = compile_program("sampled.c", flags=flags)
    stacks, result = profile(rv, "--sampler", sampler, "--wall", program, "sleep", 400)
    nap, burn = map(int, re.search(r"nap (\d+) burn (\d+)", result.stderr).groups())
    share = stacks.share("_start", "main", "in_sleep", "nap", "usleep")
    assert share == pytest.approx(100 * nap / (nap + burn), abs=6)
    assert profile(rv, "--sampler", sampler, program, "sleep", 100)[0].share("nap") < 10


def test_ptrace_leaves_waits_and_signals_alone(rv, sampled):
    result = rv("profile", "--sampler", "ptrace", "-F", 10000, sampled, "waits", 700)
    assert "failed 0 astray 0" in result.stderr


def test_ptrace_leaves_long_writes_whole(rv, sampled):
    stacks, result = profile(rv, "--sampler", "ptrace", "--wall", sampled, "writes", 400)
    assert "short 0 reader 0" in result.stderr
    assert stacks.share("_start") > 97


def keeper_of(profiler):
    return int(Path(f"/proc/{profiler.pid}/task/{profiler.pid}/children").read_text())


def test_write_is_finished_though_the_ptrace_sampler_is_killed(rv):
    """An ignored signal stops the writer under ptrace, halfway through what nobody reads yet."""
    ours, theirs = os.pipe()
    script = f"import os; print(os.write({theirs}, bytes(range(256)) * 4096))"
    target = rv.start_command("/usr/bin/python3", "-c", script, pass_fds=[theirs])
    os.close(theirs)

    def blocked_write():
        words = Path(f"/proc/{target.pid}/syscall").read_text().split()
        return int(words[3], 16) if words[0] == "1" else 0

    wait_for(blocked_write, "the write to block")
    profiler = rv.start("profile", "--sampler", "ptrace", "-p", target.pid)
    profiler.wait_stderr("Attached")
    target.signal(signal.SIGWINCH)
    wait_for(lambda: 0 < blocked_write() < 1 << 20, "the rest of the write to block")
    os.kill(keeper_of(profiler), signal.SIGKILL)
    with open(ours, "rb") as pipe:
        assert pipe.read() == bytes(range(256)) * 4096
    assert target.wait().stdout == f"{1 << 20}\n"


def test_ptrace_takes_over_where_events_are_forbidden(rv, sampled):
    launcher = compile_program("without_perf.c")
    result = rv.command(launcher, rv.binary, "profile", sampled, "library", 100)
    assert "sampling with ptrace, because perf events are forbidden" in result.stderr
    assert flat(result.stdout).most_common(1)[0][0] == "burn"
    result = rv.command(launcher, rv.binary, "profile", "--sampler", "perf", "touch", "ran",
                        status=125)
    assert "PERFMON" in result.stderr and not (rv.dir / "ran").exists()


def test_perf_kernel_frames_when_allowed(rv, rv_user, sampled):
    need_root("kernel samples")
    stacks, _ = profile(rv, sampled, "kernel", 150)
    assert stacks.share("main", "in_kernel", "do_syscall_64") > 80
    stacks, _ = profile(rv, "--no-kernel", sampled, "kernel", 150)
    assert stacks.share("do_syscall_64") == 0 and stacks.share("in_kernel") > 80
    if Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip() == "2":
        result = rv_user("profile", rv_user.copy(sampled), "library", 50)
        assert "Time in the kernel is left out" in result.stderr


@both_samplers
def test_generated_code_is_named_by_its_map(rv, sampled, sampler):
    stacks, result = profile(rv, "--sampler", sampler, sampled, "generated", 100)
    path = re.search(r"/tmp/perf-\d+\.map", result.stderr)[0]
    os.unlink(path)
    assert stacks.share("main", "in_generated", "JS:*made up") > 80
    assert f"{path}: skipped 1 malformed line, the first at line 2" in result.stderr


@both_samplers
def test_process_with_its_own_files_and_pids(rv, sampled, sampler):
    unshare = need_namespaces("--pid", "--fork", "--kill-child")
    rv.copy(sampled)
    script = "mount -t tmpfs none /tmp && cp sampled /tmp/inside && " \
        "exec stdbuf -oL /tmp/inside generated 60000"
    outer = rv.start_command(*unshare, "sh", "-c", script)
    outer.wait_stdout("/tmp/perf-1.map")
    stacks, _ = profile(rv, "--sampler", sampler, "-p", outer.pid, "--duration", "200ms")
    assert stacks.share("_start", "main", "in_generated", "JS:*made up") > 80


@both_samplers
@pytest.mark.parametrize("flags", ["", "-ldflags=-s"])
def test_go(rv, sampler, flags):
    program = compile_program("sampled.go", flags=flags)
    stacks, _ = profile(rv, "--sampler", sampler, program)
    assert stacks.share("runtime.main", "main.main", "main.outer", "main.inner") > 70
    assert stacks.share("[truncated]", "main.inner") < 3


@both_samplers
@pytest.mark.parametrize("flags", ["", "-ldflags=-s"])
def test_go_stacks_skip_no_caller(rv, sampler, flags):
    only_caller = {"main.frameless": "main.framed", "main.framed": "main.calling",
                   "main.calling": "main.main"}
    program = compile_program("partial_frames.go", flags=flags)
    stacks, _ = profile(rv, "--sampler", sampler, "-F", 4000, program)
    for stack, _ in stacks.weights:
        for caller, callee in zip(stack, stack[1:]):
            assert caller in (only_caller.get(callee, caller), "[truncated]"), stack
    assert stacks.share("main.main", "main.calling", "main.framed") > 0
    # Perf events copy one stack only; ptrace can follow to the others.
    if sampler == "ptrace":
        assert stacks.share("main.switching", "runtime.stopTheWorld",
                            "runtime.stopTheWorldWithSema") > 0
        assert stacks.share("main.growing", "main.deep", "runtime.newstack") > 0
        assert any("syscall.RawSyscall6" in stack and stack[-1].startswith("runtime.sigtramp")
                   for stack, _ in stacks.weights)


def test_node_shows_javascript_names(rv):
    script = """console.log(process.pid);
        function hotLoop(n) { let s = 0; while (n--) s = (s * 31 + n) | 0; return s; }
        for (let i = 0; i < 60; i++) hotLoop(5e6);"""
    stacks, result = profile(rv, need_tool("node"), "--perf-basic-prof", "-e", script)
    os.unlink(f"/tmp/perf-{re.search(r'^([0-9]+)$', result.stderr, re.M)[1]}.map")
    names = {name for stack, _ in stacks.weights for name in stack if "hotLoop" in name}
    assert sum(stacks.share("_start", name) for name in names) > 30


def real_program(name):
    if name == "python":
        script = "def f(n): return sorted({str(i): i for i in range(n)})\n" \
            "for _ in range(400): f(10000)"
        return [need_file("/usr/bin/python3", "python3"), "-c", script], "Py_BytesMain"
    library = need_file("/usr/lib/x86_64-linux-gnu/libsqlite3.a", "libsqlite3-dev")
    return [compile_program("sqlite_workload.c", flags=f"-O2 {library} -lm -ldl"), 150_000], "main"


@both_samplers
@pytest.mark.parametrize("name", ["python", "sqlite"])
def test_stacks_of_real_programs_reach_main(rv, sampler, name):
    command, main = real_program(name)  # Debian's Python has no symbol for main, which only jumps.
    assert profile(rv, "--sampler", sampler, *command)[0].share("_start", main) >= 99


@pytest.mark.alone
@pytest.mark.parametrize("name", ["python", "sqlite"])
def test_top_functions_agree_with_perf_report(rv, name):
    perf = need_tool("perf")
    command, _ = real_program(name)
    # Both watch the same run. perf lists unnamed code by address, so only names are compared.
    ours = flat(rv("profile", "-F", 4999, perf, "record", "-q", "-N", "-F", 5003, "--no-bpf-event",
                   "-o", "perf.data", "--", *command).stdout)
    report = rv.command(perf, "report", "-i", "perf.data", "--stdio", "-n", "--sort", "sym").stdout
    theirs = {}
    for row in re.finditer(r"^ *\S+% +(\d+) +\[\.\] ((?!0x)[^\s@]+) *$", report, re.M):
        theirs[row[2]] = theirs.get(row[2], 0) + int(row[1])  # A name may have several rows.
    # Our profile includes perf's own use of libc.
    in_libc = r"__|_int_|malloc|c?free|realloc|calloc|unlink_chunk"
    top = [symbol for symbol in theirs if not re.match(in_libc, symbol)][:10]
    assert len(top) >= (6 if name == "python" else 10)  # Most of Python's are unnamed.
    for symbol in top:
        assert ours[symbol] == pytest.approx(theirs[symbol], abs=6 * theirs[symbol] ** 0.5 + 5)


def test_pprof_reads_the_totals(rv, sampled):
    result = rv("profile", "--no-inline", "-o", "cpu.pprof", sampled, "library", 200)
    count = int(re.search(r"(\d+) samples", result.stderr)[1])
    top = rv.command(need_tool("go"), "tool", "pprof", "-symbolize=none", "-top", "-unit=ms",
                     "cpu.pprof").stdout
    assert f"of {count}ms total" in top
    assert re.search(r"flat%.*\n.*\bburn$", top, re.M)


@pytest.mark.alone
def test_trace_has_the_samples_as_a_timeline(rv, sampled):
    rv("profile", "-o", "trace.fxt", sampled, "stages", 100)
    trace = rv.trace()
    library, later = trace.named("in_library"), trace.named("in_signal")
    assert library[-1].end_ns <= later[0].start_ns
    report = rv.report()
    burn = next(row for row in report["functions"] if row["name"] == "burn")
    assert burn["total_ns"] == pytest.approx(200e6, rel=0.15)
    assert burn["file"].endswith("tests/programs/sampled.c")
    assert [thread["name"] for thread in report["threads"]] == ["sampled"]


def test_terminal_gets_a_table(rv, sampled):
    ours, theirs = pty.openpty()
    rv("profile", sampled, "library", 100, stdout=theirs, env={"NO_COLOR": "1"})
    os.close(theirs)
    lines = os.read(ours, 1 << 16).decode().splitlines()
    os.close(ours)
    assert lines[0].split() == ["SELF", "TOTAL", "SAMPLES", "MODULE", "FUNCTION"]
    assert re.fullmatch(r" *\d+\.\d% +\d+\.\d% +\d+ +sampled +burn", lines[1])
    assert any(re.fullmatch(r" *0\.0% +(9\d|100)\.\d% +0 +sampled +main", line) for line in lines)


def test_streams_and_status(rv):
    script = "echo out; echo err >&2; exit 7"
    result = rv("profile", "sh", "-c", script, status=7)
    assert "out\nerr\n" in result.stderr and "out\n" not in result.stdout.split("\t")
    assert rv("profile", "-o", "counts.txt", "sh", "-c", script, status=7).stdout == "out\n"
    flat((rv.dir / "counts.txt").read_text())
    assert "err\n" not in rv("profile", "--quiet-program", "sh", "-c", script, status=7).stderr
    rv("profile", "sh", "-c", "kill -SEGV $$", status=139)
    rv("profile", "no-such-program", status=127)
    assert "out\n" in rv("profile", "-o", "/dev/stdout", "sh", "-c", script, status=7).stderr


@pytest.mark.parametrize("name", ["table", "flat"])
def test_a_reader_may_leave(rv, name):
    reader, writer = os.pipe()
    os.close(reader)
    busy = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done"
    assert "error" not in rv("profile", "--format", name, "sh", "-c", busy, stdout=writer).stderr
    os.close(writer)


def test_a_recording_that_the_program_removes_is_no_empty_profile(rv):
    result = rv("profile", "sh", "-c", 'rm -r "$TMPDIR"/rearview-*', status=125)
    assert "was removed" in result.stderr


@pytest.mark.alone
@pytest.mark.parametrize("words", [["-p0.002"], ["-p", "2ms"], ["--period=2e-3"], ["-F", "500"]])
def test_ways_to_give_the_period(rv, sampled, words):
    result = rv("profile", *words, sampled, "library", 100)
    assert "one for each 2.00 ms" in result.stderr
    assert flat(result.stdout).total() == pytest.approx(50, abs=10)


@pytest.mark.parametrize("words, message", [
    (["--period", "0"], "out of range"),
    (["-p", "-1"], "out of range"),
    (["-p", "nan"], "not a period"),
    (["--period", "fast"], "not a period"),
    (["-F", "0"], "not a frequency"),
    (["--callgraph-mode", "guess"], "dwarf, fp"),
    (["--pid", "1"], "not both"),
])
def test_wrong_usage_runs_nothing(rv, words, message):
    assert message in rv("profile", *words, "touch", "ran", status=2).stderr
    assert not (rv.dir / "ran").exists()


def test_unwritable_output_is_refused_before_the_run(rv):
    assert "missing/out" in rv("profile", "-o", "missing/out", "touch", "ran", status=125).stderr
    assert not (rv.dir / "ran").exists()


@both_samplers
def test_program_too_short_for_a_sample(rv, sampler):
    result = rv("profile", "--sampler", sampler, "--period", "10", "true")
    assert result.stdout == "" and "no samples: the program was too short" in result.stderr


@both_samplers
@pytest.mark.parametrize("place, words", [("library", []), ("sleep", ["--wall"])])
def test_look_too_short_for_a_sample(rv, sampled, sampler, place, words):
    target = rv.start_command(sampled, place, 60_000)
    result = rv("profile", "--sampler", sampler, "--period", "10", "--duration", "100ms", *words,
                "--pid", target.pid)
    assert result.stdout == "" and "no samples" in result.stderr


@pytest.mark.alone
@pytest.mark.parametrize("moves", [False, True])
def test_perf_counts_lost_samples(rv, sampled, moves):
    cpus = sorted(os.sched_getaffinity(0))
    if moves and int(os.uname().release.split(".")[0]) < 6:
        pytest.skip("the kernel keeps no count of lost samples")
    target = rv.start_command(sampled, "library", 60_000)
    os.sched_setaffinity(target.pid, cpus[:1])
    profiler = rv.start("profile", "--sampler", "perf", "-F", 10000, "-p", target.pid)
    profiler.wait_stderr("Attached")
    keeper = keeper_of(profiler)

    def run_for_half_a_second():
        def ran():
            return int(Path(f"/proc/{target.pid}/schedstat").read_text().split()[0])
        start = ran()
        wait_for(lambda: ran() > start + 500e6, "the program to run")

    os.kill(keeper, signal.SIGSTOP)
    try:
        run_for_half_a_second()
        os.sched_setaffinity(target.pid, cpus[-1:] if moves else cpus[:1])
    finally:
        os.kill(keeper, signal.SIGCONT)
    run_for_half_a_second()
    said = profiler.interrupt().stderr
    lost = re.search(r"([\d,]+) samples were lost", said)
    assert lost and 3000 < int(lost[1].replace(",", "")) < 8000, said
