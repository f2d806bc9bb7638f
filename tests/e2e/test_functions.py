"""`rearview functions`, how much of real programs can be patched, and the cache of plans."""
import json
import os
import shutil
import sysconfig
from pathlib import Path

import pytest

from harness import compile_program, need_file, need_root, need_tool, wait_for
from harness.programs import sqlite_program


def listing(rv, *words, **options):
    return json.loads(rv("functions", "--json", *words, **options).stdout)


def own_listing(rv, path, *words, **options):
    return listing(rv, *words, path, f"@{Path(path).resolve().name}", **options)


def libpython(rv):
    return need_file(Path(sysconfig.get_config_var("LIBDIR"),
                          sysconfig.get_config_var("INSTSONAME")), "libpython3-dev")


def cargo(rv):
    path = need_tool("cargo")
    if path.with_name("rustup").exists():
        return rv.command(path.with_name("rustup"), "which", "cargo").stdout.strip()
    return path


@pytest.mark.parametrize("find, share", [
    pytest.param(lambda rv: sqlite_program(), 0.99, id="sqlite"),
    pytest.param(libpython, 0.99, id="libpython"),
    pytest.param(lambda rv: need_tool("node"), 0.98, id="node", marks=pytest.mark.xfail(
        raises=AssertionError, reason="V8's builtins, 3% of the functions, run from a copy")),
    pytest.param(cargo, 0.98, id="cargo")])
def test_coverage(rv, find, share):
    found = own_listing(rv, find(rv))
    coverage = found["coverage"]
    if coverage["functions"] < 1000:
        pytest.skip("this build keeps its code in a library")
    assert coverage["traced"] >= share * coverage["functions"]
    assert coverage["traced"] == sum(row["state"] == "traced" for row in found["functions"])
    assert all(bool(row["reason"]) == (row["state"] != "traced") for row in found["functions"])
    assert found["modules"][0]["excluded"] == 0


def test_node_lacks_only_the_builtins_that_v8_runs_from_a_copy(rv):
    node = need_tool("node")
    found = own_listing(rv, node)
    builtins = [row for row in found["functions"] if row["name"].startswith("Builtins_")]
    if not builtins:
        pytest.skip("this build keeps V8 in a library, or has no symbols")
    assert {(row["state"], row["reason"][:2]) for row in builtins} == {("skipped", "V8")}
    coverage = found["coverage"]
    assert coverage["functions"] == len(found["functions"])
    assert coverage["traced"] >= 0.97 * coverage["functions"]
    assert coverage["traced"] >= 0.995 * (coverage["functions"] - len(builtins))


def test_table_lists_a_program_and_its_libraries(rv):
    result = rv("functions", compile_program("call_loop.c"))
    rows = {(row[1], row[3]): row for row in (line.split() for line in result.stdout.splitlines())}
    assert rows["call_loop", "work"][0] == "traced"
    assert rows["libc.so.6", "qsort"][0] == "traced"
    assert " ".join(rows["call_loop", "_start"]).endswith("it has stack rules of its own")
    assert {row[0] for key, row in rows.items() if key[0].startswith("ld-linux")} == {"excluded"}
    assert "call_loop: " in result.stderr and "functions traced" in result.stderr


def test_addresses_and_sizes_equal_nms(rv):
    program = compile_program("call_loop.c")
    symbols = {row[-1]: row for row in map(str.split, rv.command("nm", "-S", program).stdout
                                           .splitlines())}
    [row] = listing(rv, program, "wor?@call_loop")["functions"]
    assert [row["address"], row["size"]] == [int(word, 16) for word in symbols["work"][:2]]


def test_cold_parts_belong_to_the_function_they_are_named_after(rv):
    rows = own_listing(rv, sqlite_program(), "--all")["functions"]
    owners = {row["name"]: row["owner"] for row in rows if "owner" in row}
    assert len(owners) > 5
    assert all(name == f"{owner}.cold" for name, owner in owners.items())
    assert all(row["state"] != "part" for row in own_listing(rv, sqlite_program())["functions"])


def test_stripping_changes_no_verdict(rv):
    rv.command(need_tool("strip"), "-o", "bare", sqlite_program())
    named, bare = ({row["address"]: row["state"] for row in own_listing(rv, path, "--all")
                    ["functions"]} for path in (sqlite_program(), "./bare"))
    assert len(bare) > 2000 and bare.items() <= named.items()


def test_running_process(rv):
    sleep = need_tool("sleep")
    process = rv.start_command(sleep, 60)
    wait_for(lambda: "libc" in Path(f"/proc/{process.pid}/maps").read_text()
             and Path(f"/proc/{process.pid}/comm").read_text() == "sleep\n", "sleep to start")
    rows = listing(rv, "--pid", process.pid, "clock_nanosleep")["functions"]
    assert ("libc.so.6", "traced") in [(row["module"], row["state"]) for row in rows]


def test_go_is_refused_as_a_whole(rv):
    found = own_listing(rv, compile_program("goroutines.go"))
    assert found["coverage"]["traced"] == 0
    assert "Go moves its stacks" in found["modules"][0]["refusal"]


def test_a_loader_that_comes_with_the_program_is_not_run(rv):
    (rv.dir / "ld-own.so").write_text("#!/bin/sh\ntouch ran\n")
    (rv.dir / "ld-own.so").chmod(0o755)
    program = compile_program("call_loop.c", flags="-O2 -pthread -Wl,--dynamic-linker=./ld-own.so")
    assert listing(rv, program, "qsort@libc.so.6")["functions"]
    assert not (rv.dir / "ran").exists()


def test_bad_input(rv):
    program = compile_program("call_loop.c")
    (rv.dir / "script").write_text("#!/bin/sh\n")
    (rv.dir / "cut").write_bytes(program.read_bytes()[:100])
    assert "name a PROGRAM" in rv("functions", status=2).stderr
    assert "not both" in rv("functions", "--pid", 1, program, "main", status=2).stderr
    assert "No such file" in rv("functions", "./absent", status=1).stderr
    assert "ELF" in rv("functions", "./script", status=1).stderr
    assert "cut" in rv("functions", "./cut", status=1).stderr
    assert "work" in rv("functions", program, "wrok", status=1).stderr
    assert "4194305" in rv("functions", "--pid", 4194305, status=1).stderr


class Cache:
    """A copy of SQLite, and the file that holds its plan."""

    def __init__(self, rv):
        self.rv = rv
        self.program = shutil.copy(sqlite_program(), rv.dir / "sqlite")
        self.folder = rv.dir / "cache" / "rearview" / "plans"
        self.expected = self.list()
        [self.file] = self.folder.iterdir()

    def list(self):
        env = {"XDG_CACHE_HOME": str(self.rv.dir / "cache")}
        return own_listing(self.rv, self.program, env=env)

    def is_rebuilt(self):
        """A new plan is renamed into place, so it has another inode."""
        os.link(self.file, self.rv.dir / "old")
        assert self.list() == self.expected
        rebuilt = not self.file.samefile(self.rv.dir / "old")
        (self.rv.dir / "old").unlink()
        return rebuilt


def test_cache_is_used_until_it_is_damaged_or_stale(rv):
    cache = Cache(rv)
    whole = cache.file.read_bytes()
    assert not cache.is_rebuilt()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1:]
               for at in (0, 32, 40, 100, len(whole) - 5)]
    for damaged in [b"", whole[:-1], whole + b"x", *flipped]:
        cache.file.write_bytes(damaged)
        assert cache.is_rebuilt()
        assert cache.file.read_bytes() == whole
    os.utime(cache.program, (1, 1))
    assert cache.is_rebuilt()
    assert list(cache.folder.iterdir()) == [cache.file]


def test_cache_that_others_could_write_is_not_used(rv):
    cache = Cache(rv)
    cache.file.chmod(0o620)
    assert cache.is_rebuilt()
    cache.folder.chmod(0o777)
    cache.file.unlink()
    assert cache.list() == cache.expected
    assert not cache.file.exists()


def test_cache_of_another_user_is_not_used(rv):
    need_root("giving a file away")
    cache = Cache(rv)
    os.chown(cache.file, 65534, 65534)
    assert cache.is_rebuilt()
