"""perf.data in its forms, whole and damaged; and magic-trace's working directory."""
import gzip
import random
import re
from collections import Counter

import pytest

from harness import compile_program, need_tool, shared_data
from pt import Settings, simulate, single_step
from pt.encoder import PSB


def record(mode="calls", **settings):
    steps = single_step(compile_program("pt_flow.c"), mode)
    return simulate(steps, Settings(psb_bytes=256, **settings))


def decode(rv, data, *options):
    (rv.dir / "perf.data").write_bytes(data)
    stderr = rv("decode", *options, "perf.data").stderr
    return spans(rv), stderr


def spans(rv):
    return [(span.tid, span.path, span.start_ns, span.end_ns) for span in rv.trace().spans]


def sync_points(stream):
    return [match.start() for match in re.finditer(re.escape(PSB), stream)]


def last_calls(found):
    """Without their callers, which a decoder that starts late learns only as they return."""
    return [(path[-1], end - start) for _, path, start, end in found[-150:-10]]


def test_a_pipe_a_folder_and_compression_give_the_same_trace(rv):
    recording = record("threads")
    whole, _ = decode(rv, recording.as_file())
    assert decode(rv, recording.as_pipe())[0] == whole
    assert decode(rv, gzip.compress(recording.as_file()))[0] == whole
    rv("decode", "-", input=recording.as_pipe())
    assert spans(rv) == whole
    (rv.dir / "folder").mkdir()
    recording.write(rv.dir / "folder" / "data")
    rv("decode", "folder")
    assert spans(rv) == whole


def test_one_cpu_decodes_as_many_do(rv):
    recording = record("threads")
    recording.repeat(20)
    whole, _ = decode(rv, recording.as_file())
    rv.command(need_tool("taskset"), "-c", "0", rv.binary, "decode", "perf.data")
    assert spans(rv) == whole


def test_every_command_takes_a_perf_data(rv):
    record().write(rv.dir / "perf.data")
    rows = {row["name"]: row for row in rv.report("perf.data")["functions"]}
    assert rows["round_of_calls"]["calls"] == 8
    assert "main;calls;round_of_calls" in rv("export", "perf.data", "--format", "folded",
                                             "-o", "-").stdout
    rv("decode", "perf.data")
    assert rv.perfetto_check()["slice"] >= len(rv.trace().spans)
    assert rv.perfetto("select distinct value from counter") == [["4500"]]


@pytest.mark.parametrize("step", [7, 301, 1000])
def test_buffers_may_split_any_packet(rv, step):
    recording = record()
    whole, _ = decode(rv, recording.as_file())
    ((tid, stream),) = recording.streams.items()
    recording.pieces[tid] = [(at, at + step) for at in range(0, len(stream), step)]
    assert decode(rv, recording.as_file())[0] == whole


def test_overlapping_snapshots_count_each_call_once(rv):
    recording = record()
    whole, _ = decode(rv, recording.as_file())
    ((tid, stream),) = recording.streams.items()
    size = len(stream)
    recording.snapshot_mode = True
    recording.pieces[tid] = [(0, size // 2), (size // 4, 3 * size // 4), (size // 3, size)]
    found, stderr = decode(rv, recording.as_file())
    assert found == whole and "warning" not in stderr


@pytest.mark.parametrize("cpus", [0, 2])
def test_the_time_between_snapshots_is_a_gap(rv, cpus):
    recording = record(cpus=cpus)
    whole, _ = decode(rv, recording.as_file())
    recording.snapshot_mode = True
    key, stream = next(iter(recording.streams.items()))
    recording.pieces[key] = [(0, sync_points(stream)[3]), (len(stream) // 2, len(stream))]
    found, stderr = decode(rv, recording.as_file())
    assert "holds no packets for this time" in stderr
    assert len(found) < len(whole) and last_calls(found) == last_calls(whole)
    true_paths = {tuple(path[i:]) for _, path, _, _ in whole for i in range(len(path))}
    assert all(tuple(path) in true_paths for _, path, _, _ in found if "[" not in path[-1])


def test_a_trace_that_the_kernel_had_to_stop_has_a_gap(rv):
    recording = record()
    ((tid, stream),) = recording.streams.items()
    points = sync_points(stream)
    recording.streams[tid] = stream[:points[3]] + stream[points[6]:]
    recording.add_truncation(tid, points[3])
    assert "1 gap is marked in the trace: the recording holds" in decode(rv, recording.as_file())[1]


@pytest.mark.parametrize("where", ["packets", "sync point", "timestamp"])
def test_damage_ends_at_the_next_sync_point(rv, where):
    recording = record()
    whole, _ = decode(rv, recording.as_file())
    ((tid, stream),) = recording.streams.items()
    at, junk = {"packets": (60, b"\x02\xff" * 20), "sync point": (4, b"\x05" * 6),
                "timestamp": (21, b"\x7f")}[where]
    at += sync_points(stream)[4]
    recording.streams[tid] = stream[:at] + junk + stream[at + len(junk):]
    found, stderr = decode(rv, recording.as_file())
    assert "1 gap is marked" in stderr
    assert [mark for mark in rv.trace().instants if mark.name.startswith("[decode error: ")]
    assert last_calls(found) == last_calls(whole)
    assert found[-1][2:] == whole[-1][2:]


def test_random_damage_never_breaks_the_trace(rv):
    recording = record("threads", cpus=2)
    streams, generator = dict(recording.streams), random.Random(1)
    for _ in range(10):
        for key, stream in streams.items():
            damaged = bytearray(stream)
            for _ in range(30):
                damaged[generator.randrange(len(stream))] = generator.randrange(256)
            recording.streams[key] = bytes(damaged)
        found, stderr = decode(rv, recording.as_file())
        assert "marked in the trace" in stderr
        assert not rv.trace().stray_ends and all(end >= start for _, _, start, end in found)


def test_a_file_cut_short_gives_what_it_has(rv):
    data = record().as_file()
    whole, _ = decode(rv, data)
    found, stderr = decode(rv, data[:len(data) // 2])
    assert "cut short" in stderr and "gap is marked" in stderr
    assert 100 < len(found) < len(whole)
    assert [span[1] for span in found[:100]] == [span[1] for span in whole[:100]]
    (rv.dir / "perf.data").write_bytes(data[:50])
    assert "header is cut short" in rv("decode", "perf.data", status=1).stderr


@pytest.fixture
def moved(rv):
    """A perf.data of a program that is no longer where it ran."""
    program = rv.copy(compile_program("pt_flow.c"))
    simulate(single_step(program, "once")).write(rv.dir / "perf.data")
    (rv.dir / "elsewhere").mkdir()
    program.rename(rv.dir / "elsewhere" / "renamed")
    rv.env["HOME"] = str(rv.dir)
    return program


def test_a_missing_binary_is_named(rv, moved):
    assert f"cannot find {moved}; show where" in rv("decode", "perf.data").stderr
    assert not rv.trace().named("choose")


@pytest.mark.parametrize("way", ["executable", "symfs", "debug-dir", "perf's cache"])
def test_a_binary_is_found_by_its_build_id(rv, moved, way):
    found = rv.dir / "elsewhere" / "renamed"
    build_id = re.findall(r"Build ID: (\w+)", rv.command("readelf", "-n", found).stdout)[0]
    place, options = {
        "executable": (found, ["--executable", found]),
        "symfs": (rv.dir / f"root{moved}", ["--symfs", "root"]),
        "debug-dir": (rv.dir / "files" / moved.name, ["--debug-dir", "files"]),
        "perf's cache": (rv.dir / f".debug/.build-id/{build_id[:2]}/{build_id[2:]}/elf", []),
    }[way]
    place.parent.mkdir(parents=True, exist_ok=True)
    found.rename(place)
    assert "warning" not in rv("decode", *options, "perf.data").stderr
    assert len(rv.trace().named("choose")) == 12
    assert rv.trace().named("choose")[0].category.split()[0] in ("pt_flow", "renamed")


def test_another_build_is_refused_by_name(rv, moved):
    rv.copy(compile_program("pt_flow.c", flags="-O0"))
    assert f"cannot use {moved}: it has build id" in rv("decode", "perf.data").stderr
    assert not rv.trace().named("choose")
    result = rv("decode", "--executable", moved, "perf.data", status=1)
    assert f"{moved} has build id" in result.stderr


def test_other_kinds_are_refused_by_name(rv):
    recording = record()
    recording.trace_type = 3
    for data, name in [(recording.as_file(), "Arm CoreSight"),
                       (b"2ELIFREP" + bytes(200), "big-endian")]:
        (rv.dir / "perf.data").write_bytes(data)
        assert re.search(f"{name}.* is not supported", rv("decode", "perf.data", status=1).stderr)


def test_magic_traces_working_directory(rv):
    recording = record()
    whole, _ = decode(rv, recording.as_file())
    ((tid, stream),) = recording.streams.items()
    folder = rv.dir / "magic"
    folder.mkdir()
    recording.snapshot_mode = True
    for name, piece in [("perf.data.2022010100", (0, 4000)), ("perf.data", (2000, len(stream)))]:
        recording.pieces[tid] = [piece]
        recording.write(folder / name)
    (folder / "recording_data.sexp").write_text("((callgraph_mode()))")
    hit = "(on_slow((timestamp {})(passed_timestamp 0s)(passed_val {})(tid {})(ip 0x401136)))"
    times = ["16m40.000009s", "16m40s2.253us"]
    (folder / "hits.sexp").write_text(f"({hit.format(times[0], 0, tid)}"
                                      f"{hit.format(times[1], 7, tid)})\r\n")
    stderr = rv("decode", "-working-directory", "magic").stderr
    assert "warning" not in stderr and f"thread {tid} came to on_slow" in stderr
    assert spans(rv) == whole
    first, second = rv.trace().instants
    assert (first.name, first.tid, first.args) == ("trigger: on_slow", tid, {"value": 7})
    assert second.start_ns - first.start_ns == 9000 - 2253

    (folder / "hits.sexp").write_text("((on_slow")
    assert "hits.sexp: malformed" in rv("decode", "--working-directory", "magic").stderr
    assert spans(rv) == whole


def test_a_hardware_recording_without_its_binaries(rv):
    stderr = rv("decode", shared_data("quipper/perf.data.intel_pt-4.14")).stderr
    assert re.search("cannot find .*/lib64/libc-2.23.so.*/usr/bin/coreutils", stderr)
    trace = rv.trace()
    assert trace.thread_names == {3174: "echo"}
    marks = [mark.start_ns for mark in trace.instants if mark.name == "cycles"]
    assert len(marks) == 15 and marks[-1] - marks[0] == 641258030278 - 641256820833
    # perf puts the first branch at 641256845844, and the first sample at 641256820833.
    assert trace.spans[0].start_ns - marks[0] == 641256845844 - 641256820833


def perf_record(rv, *options):
    rv.env["HOME"] = str(rv.dir)
    program = compile_program("pt_spin.c", flags="-O1 -fno-omit-frame-pointer")
    result = rv.command(need_tool("perf"), "record", "-e", "cpu-clock:u", "-c", 1000000, *options,
                        program, status=None)
    if result.status != 7:
        pytest.skip(f"perf cannot record this here: {result.stderr[:200]}")
    return result


@pytest.mark.parametrize("options", [
    "-g", "--call-graph dwarf", "--call-graph dwarf -z", "-g --threads", "-g --buildid-mmap",
    "-g -e page-faults:u --sample-cpu --data",
])
def test_samples_agree_with_perf(rv, options):
    perf_record(rv, "-o", "perf.data", *options.split())
    script = "perf", "script", "-i", "perf.data"
    lines = rv.command(*script, "-G", "-F", "event,ip,sym").stdout.splitlines()
    theirs = Counter(line.split()[-1] for line in lines if "cpu-clock" in line)
    rows = {row["name"]: row for row in rv.report("perf.data")["functions"]}
    assert rows["spin"]["self_ns"] == theirs["spin"] * 1000000 > 0
    assert rows["work"]["total_ns"] >= rows["spin"]["self_ns"]
    rv("decode", "perf.data")
    assert sum(row["self_ns"] for row in rv.report()["functions"]) == theirs.total() * 1000000
    assert len(rv.trace().instants) == len(lines) - theirs.total()

    text = rv.command(*script).stdout
    rv("decode", "-", input=text)
    rows = {row["name"]: row for row in rv.report()["functions"]}
    assert rows["spin"]["self_ns"] == theirs["spin"] * 1000000


def test_samples_from_perfs_pipe(rv):
    rv("decode", "-", input=perf_record(rv, "-g", "-o", "-").raw_stdout)
    assert rv.trace().named("spin")[0].path[-3:] == ["main", "work", "spin"]


def test_the_totals_of_perf_stat_are_refused(rv):
    if rv.command(need_tool("perf"), "stat", "record", "-o", "perf.data", "-e", "cpu-clock:u",
                  "true", status=None).status:
        pytest.skip("perf events are not allowed here")
    assert "perf stat record" in rv("decode", "perf.data", status=1).stderr
