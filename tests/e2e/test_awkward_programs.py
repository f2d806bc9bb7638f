"""Programs that need ptrace, privilege or the whole address space for themselves."""
import os
from pathlib import Path

import pytest

from harness import compile_program, need_root, need_tool


@pytest.mark.parametrize("sanitizer", ["address", "leak", "thread", "undefined"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_sanitized_program(rv, compiler, sanitizer):
    program = compile_program("crowds.c", cc=compiler, flags=f"-O1 -fsanitize={sanitizer}")
    if rv.command(program, "threads-at-once", 3, status=None).status != 0:
        pytest.skip(f"{compiler}'s {sanitizer} sanitizer does not run on this kernel")
    result = rv("run", "--", program, "threads-at-once", 3)
    assert "detect_leaks=0" in result.stderr or rv.trace().parents("leaf") == {"member": 9}


def test_address_sanitizer_without_its_leak_check(rv):
    program = compile_program("crowds.c", flags="-O1 -fsanitize=address")
    rv("run", "--", program, "threads-at-once", 3, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert rv.trace().parents("leaf") == {"member": 9}


def test_strace(rv):
    result = rv("run", "--", need_tool("strace"), "-o", "calls", "-e", "write", "echo", "text")
    assert result.stdout == "text\n" and 'write(1, "text\\n", 5)' in (rv.dir / "calls").read_text()


def test_gdb(rv):
    steps = ["break leaf", "run", "backtrace", "continue"]
    result = rv("run", "--snapshot-size=64k", "--", need_tool("gdb"), "-nx", "-batch",
                *(f"-ex={step}" for step in steps), "--args", compile_program("crowds.c"),
                "recursion", 2)
    assert result.stdout.count(" in descend ") == 2 and "exited normally" in result.stdout


def test_valgrind_whose_guest_is_only_data_to_it(rv):
    result = rv("run", "--snapshot-size=64k", "--", need_tool("valgrind"), "-q", "--tool=none",
                "echo", "text")
    assert result.stdout == "text\n"


def test_child_of_32_bits(rv):
    (rv.dir / "small.s").write_text(".globl _start\n_start: mov $1,%eax; mov $9,%ebx; int $0x80\n")
    rv.command("gcc", "-m32", "-nostdlib", "-static", "-o", "small", "small.s")
    if rv.command("sh", "-c", "./small", status=None).status != 9:
        pytest.skip("this kernel runs no 32-bit programs")
    result = rv("run", "--", "sh", "-c", "./small; echo $?")
    assert result.stdout == "9\n" and "32-bit" in result.stderr


def test_set_user_id_program_is_not_cheated_in_silence(rv_user):
    need_root("giving a file to another user")
    program = rv_user.copy(need_tool("id"))
    os.chown(program, 65533, 65533)
    program.chmod(0o4755)
    if rv_user.command(program, "-u").stdout != "65533\n":
        pytest.skip("set-user-ID has no effect here")
    result = rv_user("run", "--", "sh", "-c", "./id -u", status=None)
    assert result.stdout == "65533\n" or "setuid" in result.stderr.replace("set-user-ID", "setuid")


@pytest.mark.parametrize("limit", [
    f"--as={400 << 20}", "--stack=unlimited", f"--stack={256 << 10}", "--nofile=8", "--fsize=4096",
])
def test_program_starts_under_a_limit(rv, limit):
    rv("run", "--", need_tool("prlimit"), limit, compile_program("crowds.c"), "threads-at-once", 20)
    assert rv.trace().parents("leaf") == {"member": 60}


def test_core_file_shows_the_real_stack_and_no_rings(rv):
    if Path("/proc/sys/kernel/core_pattern").read_text() != "core\n":
        pytest.skip("core files do not go to the program's folder here")
    program = compile_program("last_moments.c")
    rv("run", "--", need_tool("prlimit"), "--core=1000000000", program, "segfault", status=139)
    [core] = rv.dir.glob("core*")
    assert core.stat().st_size < 16 << 20  # One thread's stack is half of that.
    stack = rv.command(need_tool("gdb"), "-nx", "-batch", "-ex=backtrace", program, core).stdout
    frames = [line for line in stack.splitlines() if line.startswith("#")][-3:]
    assert all(f" {name} (" in line for name, line in zip(["end_here", "work", "main"], frames))


def test_started_through_the_loader(rv):
    rv("run", "--", "/lib64/ld-linux-x86-64.so.2", compile_program("crowds.c"), "recursion", 3)
    assert rv.trace().parents("descend") == {"main": 1, "descend": 2}


def test_program_that_exists_only_in_memory(rv):
    script = "import os, sys; fd = os.memfd_create('crowds'); " \
        "os.write(fd, open(sys.argv[1], 'rb').read()); os.execve(fd, sys.argv[1:], {})"
    rv("run", "--snapshot-size=64k", "--", "/usr/bin/python3", "-c", script,
       compile_program("crowds.c"), "recursion", 3)
    assert rv.trace().parents("descend") == {"main": 1, "descend": 2}
