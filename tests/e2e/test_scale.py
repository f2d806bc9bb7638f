"""Many threads, children, names and levels are ordinary, and take bounded memory."""
import time
from pathlib import Path

import pytest

from harness import THOROUGH, compile_program, procfs
from harness.service import Service, service_program

MEMORY_LIMIT_MB = 300


def crowds():
    return compile_program("crowds.c")


def memory_mb(pids):
    """Shared pages, such as the rings, count once."""
    total_kb = 0
    for pid in pids:
        try:
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        except OSError:
            continue
        total_kb += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total_kb / 1024


def peak_memory_mb(rv, *words):
    """Of rearview, its keeper and the program together."""
    tracer = rv.start("run", "--", "sh", "-c", 'echo $$; exec "$@"', "sh", *words)
    program = int(tracer.wait_stdout(r"(\d+)\n")[1])
    pids, peak = {tracer.pid, program, procfs.tracer(program)}, 0
    deadline = time.monotonic() + 180
    while tracer.alive() and time.monotonic() < deadline:
        peak = max(peak, memory_mb(pids))
        time.sleep(0.05)
    tracer.wait(timeout=0)
    return peak


@pytest.mark.parametrize("kind, count", [
    ("threads-at-once", 2000), ("threads-in-turn", 2000), ("forks", 500), ("execs", 500),
])
def test_crowd(rv, kind, count):
    assert peak_memory_mb(rv, crowds(), kind, count) < MEMORY_LIMIT_MB
    calls = {row["name"]: row["calls"] for row in rv.report()["functions"]}
    assert (calls["member"], calls["leaf"]) == (count, 3 * count)


def test_long_recording_does_not_grow(rv):
    service = Service(rv, rv.binary, "run", "--snapshot-size", "256k", "--max-memory", "16M", "--",
                      service_program(), "busy", "threads", "children")
    pids = [service.process.pid, service.pid, procfs.tracer(service.pid)]

    def memory_after(checks):
        for _ in range(checks):
            assert service.check() == 0
        return memory_mb(pids)

    # Every check waits for one more thread and one more child, which ends.
    settled = memory_after(300)
    deadline = time.monotonic() + (600 if THOROUGH else 0)
    while (latest := memory_after(300)) and time.monotonic() < deadline:
        pass
    assert latest < settled + 20
    service.finish()


def test_very_deep_recursion(rv):
    rv("run", "--only", "descend", "--only", "leaf", "--", crowds(), "recursion", 100_000)
    trace = rv.trace()
    assert trace.counts()["descend"] == 100_000
    assert trace.named("leaf")[0].path.count("descend") == 100_000


def program_that_calls(rv, names):
    quoted = [b'"' + name + b'"' for name in names]
    function = b".p2align 4\n.type %s,@function\n%s: .cfi_startproc\n%s\nret\n.cfi_endproc\n" \
        b".size %s,.-%s\n"
    bodies = {name: b"mov $0,%eax" for name in quoted}
    bodies[b"main"] = b"".join(b"call %s\n" % name for name in quoted) + b"mov $0,%eax"
    text = b"".join(function % (name, name, body, name, name) for name, body in bodies.items())
    (rv.dir / "names.s").write_bytes(b".globl main\n" + text)
    rv.command("gcc", "-Wl,-z,noexecstack", "-o", "names", "names.s")
    return rv.dir / "names"


def test_more_names_than_fxt_can_index(rv):
    names = [f"function_{i}" for i in range(40_000)]
    rv("run", "--only", "@names", "--", program_that_calls(rv, [n.encode() for n in names]))
    assert [span.name for span in rv.trace().spans if span.name.startswith("function_")] == names
    rows = rv.perfetto("select count(*), count(distinct name) from slice where name glob 'func*'")
    assert rows == [["40000", "40000"]]


def test_long_and_odd_names(rv):
    names = [b"long" * 5000, b"huge" * 50_000, b"latin\xe9\xff", "größe".encode(), b"a\x1b[2Jb"]
    rv("run", "--only", "@names", "--", program_that_calls(rv, names))
    found = [span.name for span in rv.trace().spans if span.parent and span.parent.name == "main"]
    assert len(found) == 5 and found[0] == "long" * 5000 and found[3] == "größe"
    assert found[1].startswith("huge" * 5000) and found[2].startswith("latin")
    assert sum(row["name"].startswith("latin") for row in rv.report()["functions"]) == 1
    assert "\x1b" not in rv("report", "--top", 100).stdout
    rv.perfetto_check()
