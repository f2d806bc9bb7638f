"""Limits give a quick, clear refusal, and a run that is cut off leaves nothing behind."""
import gzip
import io
import json
import os
import resource
import signal
import tarfile
import time

import pytest

from fxt_builder import INSTANT, Builder
from harness import need_tool, procfs, wait_for
from puppetry import Puppet, puppet, run_puppet, script

MB = 1 << 20
SAMPLE = b"a 1/1 1.000000: 1 cycles: 1000 f (m)\n"


def capped(limit, size):
    return {"preexec_fn": lambda: resource.setrlimit(limit, (size, size))}


def refusal(rv, *words, status=1):
    return rv(*words, status=status, **capped(resource.RLIMIT_AS, 200 * MB)).stderr


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def repeated(path, piece, size, head=b""):
    """A small gzip file that holds `head`, and then about `size` bytes of pieces."""
    member = gzip.compress(piece * (MB // len(piece)))
    path.write_bytes(gzip.compress(head) + member * (size // MB))
    return path


def test_a_huge_file_of_no_known_format(rv):
    assert "not a trace" in refusal(rv, "report", repeated(rv.dir / "in", b"\0", 16384 * MB))


def test_a_huge_perf_map(rv):
    sparse(rv.dir / "map", 2048 * MB)
    (rv.dir / "in").write_bytes(SAMPLE)
    assert "at most 1G" in refusal(rv, "decode", "in", "--perf-map-file", "map")


def test_a_huge_manifest(rv):
    sparse(rv.dir / "rearview.json", 2048 * MB)
    assert "plausible size" in refusal(rv, "decode", ".")


def test_a_huge_text_in_an_archive(rv):
    entry = tarfile.TarInfo("formats/header_page")
    entry.size = 4096 * MB
    assert "over the limit" in refusal(
        rv, "report", repeated(rv.dir / "in", b" ", entry.size, entry.tobuf()))


def test_an_endless_line_is_skipped(rv):
    said = refusal(rv, "report", repeated(rv.dir / "in", b"x", 400 * MB, SAMPLE), status=0)
    assert "skipped 1 line" in said


def test_deeply_nested_notes(rv):
    with tarfile.open(rv.dir / "in", "w") as tar:
        entry = tarfile.TarInfo("rearview/recording.json")
        entry.size = MB
        tar.addfile(entry, io.BytesIO(b"[" * MB))
    assert "not a SchedViz recording" in refusal(rv, "report", "in")


def test_running_out_of_memory_is_an_error_and_keeps_the_previous_file(rv):
    trace = Builder()
    head, trace.data = trace.data, b""
    trace.call("f", 0, 1)
    repeated(rv.dir / "in", trace.data, 2048 * MB, head)
    (rv.dir / "out.fxt").write_text("previous")
    assert "error: out of memory" in refusal(rv, "export", "in", "-o", "out.fxt")
    assert sorted(os.listdir(rv.dir)) == ["in", "out.fxt"] and not os.listdir(rv.tmp)
    assert (rv.dir / "out.fxt").read_text() == "previous"


@pytest.mark.parametrize("command", [["run"], ["run", "--full-execution"], ["log", "--repeats"]])
def test_a_file_size_limit_while_recording(rv, command):
    (rv.dir / "out.fxt").write_text("previous")
    done = rv(*command, "-o", "out.fxt", puppet(), input=script("quick 200000"), status=125,
              preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MB, -1)))
    assert "ulimit -f" in done.stderr and done.stdout.endswith("ok\n")
    # A log is read while it grows, so it has taken its name already.
    previous = "out.fxt.old" if "log" in command else "out.fxt"
    assert set(os.listdir(rv.dir)) == {"out.fxt", previous}
    assert (rv.dir / previous).read_text() == "previous"
    assert bool(os.listdir(rv.tmp)) == ("the recording is kept" in done.stderr)


def test_ctrl_c_stops_a_decoding_and_keeps_the_previous_trace(rv):
    """The events go to a pipe that is read slowly, which holds the decoding up."""
    (rv.dir / "trace.fxt").write_text("previous")
    (rv.dir / "commands").write_text(script("quick 200000"))
    os.mkfifo(rv.dir / "said")
    tracer = rv.start_command("sh", "-c", 'exec "$0" run --z-print-events "$1" <commands 2>said',
                              rv.binary, puppet())
    with open(rv.dir / "said", "rb") as said:
        assert any(b" begin " in line for line in said)
        tracer.signal(signal.SIGINT)
        time.sleep(1.2)  # Signals closer together than a second count as one.
        tracer.signal(signal.SIGINT)
        rest = said.read()
    tracer.wait(125)
    assert b"decoding was interrupted" in rest and b"the recording is kept" in rest
    assert sorted(os.listdir(rv.dir)) == ["commands", "said", "trace.fxt"]
    assert (rv.dir / "trace.fxt").read_text() == "previous"


def test_a_snapshot_is_saved_at_the_limit_on_processes(rv_user):
    program = Puppet(rv_user.start("run", "--", rv_user.copy(puppet())))
    program.do("quick 3")
    rv_user.command(need_tool("prlimit"), "--pid", program.tracer, "--nproc=1")
    program.send("exit 0")
    program.process.wait(0)
    assert len(rv_user.trace().named("handle")) == 3


def kill_everything(rv, *options):
    """Kills rearview and its keeper so that neither can clean up after the other."""
    program = run_puppet(rv, *options)
    keeper = program.tracer
    program.process.signal(signal.SIGSTOP)
    os.kill(keeper, signal.SIGKILL)
    program.process.close()
    wait_for(lambda: procfs.status(keeper, "State") in ("", "Z"), "the keeper's end")


def test_a_killed_runs_folder_is_swept_up_and_no_other(rv):
    (rv.tmp / "rearview-master").mkdir()
    rv("run", "-o", "/dev/full", "true", status=125)
    living = run_puppet(rv)
    wanted = set(os.listdir(rv.tmp))
    assert len(wanted) == 3
    kill_everything(rv)
    assert len(os.listdir(rv.tmp)) == 4
    wait_for(lambda: rv("run", "true") and set(os.listdir(rv.tmp)) == wanted, "the sweep")
    living.send("quick 2", "exit 0")
    living.process.wait()
    assert rv.trace().counts()["handle"] == 2


def test_a_killed_run_is_swept_from_a_working_directory(rv):
    rv("run", "--working-directory", "raw", puppet(), input=script("quick 2"))
    (rv.dir / "raw/recording-backup").mkdir()
    wanted = set(os.listdir(rv.dir / "raw"))
    kill_everything(rv, "--working-directory", "raw")
    assert len(os.listdir(rv.dir / "raw")) == 4
    failing = "run", "--working-directory", "raw", "--trigger", "absent", puppet()
    wait_for(lambda: rv(*failing, status=125) and set(os.listdir(rv.dir / "raw")) == wanted,
             "the sweep")
    rv("decode", "raw")
    assert rv.trace().counts()["handle"] == 2


def test_threads_that_have_ended_keep_little_memory(rv):
    count = 6000
    trace = Builder()
    for number in range(count):
        trace.call(f"f{number}", 2 * number, 2 * number + 1)
    start, length = 2 * count, 10 * count
    trace.call("recursive", start, start + length)
    trace.call("recursive", start + length // 2, start + length // 2 + 1)
    for tid in range(2, count):
        trace.call(f"f{count - 1}", start + 10 * tid, start + 10 * tid + 1, tid)
        trace.event(INSTANT, "exit", start + 10 * tid + 2, tid=tid)
    foreign = trace.save(rv.dir)
    rv("export", foreign, "-o", "own.fxt")
    limit = capped(resource.RLIMIT_AS, 250 * MB)
    for name in foreign, "own.fxt":
        explained = rv("explain", "--json", "--function", "recursive", name, **limit)
        assert json.loads(explained.stdout)["calls"] == 1
        rows = json.loads(rv("report", "--json", name, **limit).stdout)["functions"]
        row = next(row for row in rows if row["name"] == "recursive")
        assert (row["calls"], row["total_ns"]) == (2, length)
