"""Real programs behave as they do untraced, and their call counts agree with callgrind's."""
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import THOROUGH, compile_program, need_tool
from harness.programs import sqlite_program

PYTHON = "/usr/bin/python3"


def calls_by_module(rv):
    calls = Counter()
    for row in rv.report()["functions"]:
        calls[row["module"]] += row["calls"]
    return calls


def callgrind_counts(rv, program, *arguments):
    """The calls of each function of the program itself."""
    rv.command(need_tool("valgrind"), "--tool=callgrind", "--callgrind-out-file=profile",
               "--compress-strings=no", "--compress-pos=no", "--dump-instr=yes", "--dump-line=no",
               "--separate-recs=1", "--show-below-main=yes", program, *arguments)
    listing = rv.command("objdump", "--disassemble", "--no-show-raw-insn", program).stdout
    call_sites = {int(at, 16) for at in re.findall(r"^ *(\w+):\tcall", listing, re.MULTILINE)}
    counts, now = Counter(), {}
    lines = iter((rv.dir / "profile").read_text().splitlines())
    for line in lines:
        key, _, value = line.partition("=")
        now[key] = value
        if key == "calls":
            site = int(next(lines).split()[0], 16)
            # callgrind takes a loop back to a function's first byte for a call.
            is_loop = now["cfn"] == now["fn"] and site not in call_sites
            if now.pop("cob", now["ob"]) == str(program) and not is_loop:
                counts[now["cfn"]] += int(value.split()[0])
    return counts


def test_sqlite_call_counts_equal_callgrinds(rv):
    program = sqlite_program()
    expected = callgrind_counts(rv, program, 2000)
    traced = rv("run", "--full-execution", "--", program, 2000)
    assert traced.stdout == rv.command(program, 2000).stdout
    found = Counter()
    for row in rv.report()["functions"]:
        if row["module"] == program.name:
            found[row["name"]] += row["calls"]
    # callgrind knows no function without a size, such as those of the start-up files.
    sized = re.findall(r"^\w+ \w+ [tT] (\S+)$", rv.command("nm", "-S", program).stdout, re.M)
    names = [name for name in sized if ".cold" not in name and (found[name] or expected[name])]
    names.remove("_start")  # Nothing calls it, and it has no return address.
    assert len(names) > 500
    assert {name: found[name] for name in names} == {name: expected[name] for name in names}


QUICK_SLICE = ["test_json", "test_exceptions", "test_generators", "test_thread", "test_mmap",
               "test_struct", "test_zlib", "test_popen", "test_epoll", "test_threadsignals",
               "test_ctypes", "test_select"]
WIDE_SLICE = ["test_threading", "test_subprocess", "test_signal", "test_os", "test_posix",
              "test_fork1", "test_wait4", "test_faulthandler", "test_re", "test_decimal",
              "test_pickle", "test_dict", "test_set", "test_unicode", "test_gc", "test_queue",
              "test_itertools", "test_lzma", "test_hashlib", "test_resource", "test_selectors"]


@pytest.mark.parametrize("suite", QUICK_SLICE + WIDE_SLICE * THOROUGH)
def test_cpython_passes_its_own_tests(rv, suite):
    if rv.command(PYTHON, "-c", "import test.test_thread", status=None).status != 0:
        pytest.skip("Python's test suite is not installed (libpython3.X-testsuite)")
    result = rv("run", "--snapshot-size", "256k", "--max-memory", "32M", "--", PYTHON, "-m", "test",
                suite, timeout=900)
    assert re.search(r"result: SUCCESS", result.stdout, re.IGNORECASE)
    assert calls_by_module(rv)[Path(PYTHON).resolve().name] > 1000


def assert_behaves_as_untraced(rv, module, *command, status=0, **options):
    """Each run has an empty folder of its own, under the same name."""
    outputs = []
    for prefix in [], [rv.binary, "run", "--snapshot-size=2M", "-o", "../trace.fxt", "--"]:
        folder = rv.dir / "folder"
        folder.mkdir()
        outputs.append(rv.command(*prefix, *command, cwd=folder, status=status, **options).stdout)
        folder.rename(rv.dir / f"folder{len(outputs)}")
    assert outputs[0] and outputs[0] == outputs[1]
    calls = calls_by_module(rv)  # Debian's Node keeps its code in a library.
    assert sum(calls[name] for name in calls if re.match(rf"(lib)?{module}\b", name)) > 1000


def test_bash(rv):
    script = """
        trap 'echo caught' USR1; kill -USR1 $$
        fib() { (($1 < 2)) && echo $1 || echo $(($(fib $(($1 - 1))) + $(fib $(($1 - 2))))); }
        fib 5; (exit 3) & wait $!; echo $?; read -r line; echo "${line^^}"
        diff <(seq 3 | sort -r) - <<< 3; yes | head -n 2; echo "${PIPESTATUS[@]}"
        no-such-command; echo $?; exit 7"""
    assert_behaves_as_untraced(rv, "bash", need_tool("bash"), "-c", script, input="x\n", status=7)


def test_git(rv):
    need_tool("git")
    script = """set -e; git init -q -b main .
        for i in 1 2; do seq $i 500 > file; git add file; git commit -qm "change $i"; done
        git repack -adq; git clone -q --no-local . copy; git -C copy log -p; git fsck
        git grep --threads=4 -c 7"""
    identity = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in
                [("NAME", "test"), ("EMAIL", "test@localhost"), ("DATE", "@1700000000 +0000")]}
    env = {**identity, "GIT_CONFIG_GLOBAL": "/dev/null"}
    assert_behaves_as_untraced(rv, "git", "sh", "-c", script, env=env)


def test_node(rv):
    script = """
        const {Worker} = require('worker_threads'), zlib = require('zlib');
        let sum = 0;
        for (let i = 0; i < 3e6; i++) sum = (sum * 31 + i) % 1000003;
        try { (function deep() { deep(); })(); } catch (error) { console.log(error.name); }
        console.log(sum, /(a+)+b/.test('aaab'), `${require('child_process').execSync('echo hi')}`);
        zlib.gzip('text'.repeat(1000), (_, packed) => {
            console.log(packed.length);
            new Worker('console.log(6 * 7)', {eval: true}).on('exit', () => process.exitCode = 4);
        });"""
    node = need_tool("node").resolve()
    assert_behaves_as_untraced(rv, node.name, node, "-e", script, status=4)


def test_node_that_copies_its_builtins_as_its_file_is_gone(rv):
    copy = rv.copy(need_tool("node").resolve(), "node")
    script = "let n = 0; while (n < 1e5) n += JSON.parse('[1]').length; console.log(n)"
    done = rv("run", "--", "bash", "-c", 'exec 9<"$0"; rm "$0"; exec /proc/self/fd/9 -e "$1"',
              copy, script)
    assert done.stdout == "100000\n"
    assert any("node" in module for module in calls_by_module(rv))


def test_cargo(rv):
    cargo = need_tool("cargo")
    if cargo.with_name("rustup").exists():
        cargo = rv.command(cargo.with_name("rustup"), "which", "cargo").stdout.strip()
    script = "set -e; $0 init -q --vcs none --name demo; $0 tree --offline; $0 read-manifest"
    assert_behaves_as_untraced(rv, "cargo", "sh", "-c", script, cargo)


def test_go_is_left_unpatched_with_a_notice(rv):
    program = compile_program("goroutines.go")
    result = rv("run", "--", program)
    assert result.stdout == rv.command(program).stdout
    assert re.search(r"\bGo\b", result.stderr) and "sampl" in result.stderr
