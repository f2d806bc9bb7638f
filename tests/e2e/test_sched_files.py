"""SchedViz archives and trace-cmd files, against SchedViz's own results and trace-cmd's."""
import gzip
import io
import json
import os
import re
import tarfile
from collections import Counter

import pytest

from dat_order import big_endian
from harness import need_tool, shared_data
from scheduling import TIMES, by_tid

FIGURES = *TIMES, "wakeups", "migrations"
THEIRS = "runTimeNs", "waitTimeNs", "sleepTimeNs", "unknownTimeNs", "wakeupCount", "migrationCount"
SCHEDULER_KEYS = "threads", "events", "cpus", "utilisation", "wakeup_latency", "wakers"


def archive():
    return shared_data("schedviz/test.tar.gz")


def figures(report):
    return {row["tid"]: [row[key] for key in FIGURES] for row in report["threads"]}


def their_figures(data):
    return {row["pids"][0]: [row[key] for key in THEIRS] for row in json.loads(data)["threads"]}


def essence(report):
    """All that the scheduler's events decide. Rows that tie may come in any order."""
    return {key: sorted(map(json.dumps, value)) if isinstance(value, list) else value
            for key, value in report.items() if key in SCHEDULER_KEYS}


def files_of(path):
    with tarfile.open(path) as tar:
        return {entry.name: tar.extractfile(entry).read() for entry in tar if entry.isfile()}


def pack(path, files, mode="w:gz", **options):
    with tarfile.open(path, mode, **options) as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return path


def blocked_gzip(data):
    """BGZF, in which `sched` writes its archives."""
    members = b""
    for at in range(0, len(data), 60_000):
        body = gzip.compress(data[at:at + 60_000])[10:]
        members += bytes.fromhex("1f8b08040000000000ff060042430200") + \
            (len(body) + 17).to_bytes(2, "little") + body
    return members


def test_preemption_counts_as_waiting(rv):
    report = rv.report(archive())
    found = figures(report)
    assert report["events"] == {"sched_switch": 15056, "sched_wakeup": 11134,
                                "sched_wakeup_new": 2732}
    assert report["duration_ns"] == 2009150555
    assert [sum(column) for column in zip(*found.values())] == [
        2009150555, 12699969075, 5739478771809, 19298081, 13866, 0]
    assert found[3] == [5680247, 2469295, 2001001013, 0, 270, 0]
    assert found[17254] == [433441, 354738, 2008362376, 0, 4, 0]
    assert by_tid(report)[3]["name"] == "ksoftirqd/0"
    assert report["utilisation"]["fraction"] == 1


def test_every_thread_matches_schedviz_once_its_error_is_put_in(rv):
    files = files_of(archive())
    name = "formats/sched/sched_switch/format"
    files[name] = files[name].replace(b'{ 1, "S"}', b'{ 4097, "S"}')
    theirs = gzip.decompress(shared_data("schedviz/derived/test.schedviz.json.gz").read_bytes())
    assert figures(rv.report(pack(rv.dir / "as-sleep.tar.gz", files))) == their_figures(theirs)


def test_ebpf_archive_matches_schedviz(rv):
    path = shared_data("schedviz/ebpf_trace.tar.gz")
    report = rv.report(path)
    theirs = shared_data("schedviz/derived/ebpf_trace.schedviz.json").read_text()
    assert figures(report) == their_figures(theirs)
    assert report["utilisation"]["fraction"] == pytest.approx(0.26440349123996365)
    assert by_tid(report)[2035]["name"] == "ruby"

    files = files_of(path)
    lines = files["ebpf_trace"].splitlines()
    files["ebpf_trace"] = b"\xef\xbb\xbf" + b"\r\n\r\n".join(reversed(lines)) + b"\r\nS:zz\n"
    result = rv("report", "--json", pack(rv.dir / "untidy.tar.gz", files))
    assert figures(json.loads(result.stdout)) == figures(report)
    assert "rows of ebpf_trace left out: 1" in result.stderr


def test_antagonists_match_schedviz(rv):
    words = archive(), "--antagonists", 17254, "--from", "71540ns", "--to", "73790ns"
    spans = rv.report(*words)["antagonists"]["spans"]
    assert [(s["tid"], s["name"], s["from_ns"], s["to_ns"]) for s in spans] == [
        (430, "kauditd", 71547, 73788), (449, "auditd", 73788, 73790)]
    assert re.search(r"Antagonists of trace.sh \(17254\).*\n.*\n.* kauditd \(430\)",
                     rv("report", *words).stdout)
    assert "99999" in rv("report", archive(), "--antagonists", 99999, status=1).stderr


@pytest.mark.parametrize("source", ["schedviz/test.tar.gz", "schedviz/ebpf_trace.tar.gz"])
def test_trips_change_nothing(rv, source):
    expected = essence(rv.report(shared_data(source)))
    previous = shared_data(source)
    for name in "trip.fxt", "trip.tar.gz":
        rv("export", previous, "-o", name)
        assert essence(rv.report(name)) == expected
        previous = name


def test_perfetto_sees_the_same_run_times(rv):
    rv("export", archive(), "-o", "trace.fxt")
    rows = rv.perfetto("select tid, sum(dur) from sched join thread using (utid) "
                       "where tid in (3, 7) group by tid")
    found = by_tid(rv.report(archive()))
    assert {int(tid): int(ns) for tid, ns in rows} == {t: found[t]["run_ns"] for t in (3, 7)}


def test_a_repacked_archive_reads_the_same(rv):
    expected = essence(rv.report(archive()))
    files = files_of(archive())
    wrapped = {f"./{'long ' * 30}/{name}": data for name, data in reversed(files.items())}
    bare = {name: data.replace(b"\n", b"\r\n") if name.startswith("formats") else data
            for name, data in files.items() if name.startswith(("formats", "traces"))}
    cluttered = {"README": b"hello", "traces/._cpu0": b"x", "formats/header_event": b"#", **files}
    for path in [pack(rv.dir / "wrapped", wrapped, format=tarfile.GNU_FORMAT),
                 pack(rv.dir / "plain", wrapped, "w", format=tarfile.PAX_FORMAT),
                 pack(rv.dir / "bare", bare), pack(rv.dir / "cluttered", cluttered),
                 shared_data("schedviz/test_no_metadata.tar.gz")]:
        assert essence(rv.report(path)) == expected, path
    piped = rv("report", "--json", "-", input=archive().read_bytes(), env={"TMPDIR": "/absent"})
    assert essence(json.loads(piped.stdout)) == expected


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_cut_archive_is_read_up_to_the_cut(rv, mode):
    path = pack(rv.dir / "cut", files_of(archive()), mode)
    path.write_bytes(path.read_bytes()[:path.stat().st_size // 2])
    result = rv("report", "--json", path)
    assert "cut short" in result.stderr
    report = json.loads(result.stdout)
    assert 6000 < report["events"]["sched_switch"] < 9000
    whole = rv.report(archive(), "--to", f"{report['duration_ns']}ns")
    assert report["events"] == whole["events"]
    assert by_tid(report)[3]["run_ns"] == by_tid(whole)[3]["run_ns"]


def test_missing_and_damaged_pages_become_unknown_time(rv):
    files = files_of(archive())
    pages = bytearray(files["traces/cpu0"])
    pages[100 * 4096 + 8:100 * 4096 + 12] = (9999).to_bytes(4, "little")
    del pages[200 * 4096:210 * 4096]
    files["options/overwrite"] = b"1\n"
    stats = b"entries: 0\noverrun: 12\ncommit overrun: 0\ndropped events: 0\n"
    path = pack(rv.dir / "holes.tar.gz", {**files, "traces/cpu0": pages, "stats/cpu0": stats})
    result = rv("report", "--json", path)
    assert "damaged pages: 1;" in result.stderr
    report = json.loads(result.stdout)
    assert report["scheduler"]["lost_events"] == 12
    assert report["scheduler"]["broken_links"] >= 1
    assert report["cpus"][0]["unknown_ns"] > 20_000_000
    assert all(sum(row[key] for key in TIMES) == 2009150555 for row in report["threads"])
    assert report["wakeup_latency"]["max_ns"] <= rv.report(archive())["wakeup_latency"]["max_ns"]
    assert "SchedViz may reject" in rv("export", path, "-o", "again.tar.gz").stderr
    assert essence(rv.report("again.tar.gz")) == essence(report)


def test_drops_without_a_place_invent_no_latency(rv):
    """SchedViz's collector drains while it records, and only counts what a full buffer drops."""
    files = files_of(archive())
    pages = files["traces/cpu0"]
    files["traces/cpu0"] = b"".join(pages[at:at + 4096] for at in range(0, len(pages), 4096)
                                    if at // 4096 % 7 != 3)
    files["options/overwrite"], files["stats/cpu0"] = b"0\n", b"dropped events: 4000\n"
    result = rv("report", "--json", pack(rv.dir / "dropped.tar.gz", files))
    assert "does not say when its events were lost" in result.stderr
    truth, report = by_tid(rv.report(archive())), json.loads(result.stdout)
    rows = report["threads"]
    assert report["scheduler"]["lost_events"] == 4000
    assert sum(row["run_ns"] for row in rows) > 10**9
    for row in rows:
        assert all(row[key] <= truth[row["tid"]][key] for key in ("run_ns", "wait_ns")), row


def test_a_cut_archive_of_our_own_loses_only_what_is_cut_off(rv):
    rv("export", archive(), "-o", "own.tar")
    assert (rv.dir / "own.tar").read_bytes()[257:262] == b"ustar"
    (rv.dir / "cut.tar.gz").write_bytes(blocked_gzip((rv.dir / "own.tar").read_bytes())[:-5000])
    unpacked = rv.command(need_tool("zcat"), "cut.tar.gz", status=1).raw_stdout
    (rv.dir / "cut.tar").write_bytes(unpacked)
    assert 0 < rv.report("cut.tar")["events"]["sched_switch"] < 15056
    assert essence(rv.report("cut.tar.gz")) == essence(rv.report("cut.tar"))


@pytest.mark.parametrize("absent, message", [
    ("traces/", "no traces/cpuN"), ("formats/header_page", "no formats/header_page"),
    ("formats/sched", "no event formats")])
def test_an_archive_that_lacks_a_needed_part_is_refused(rv, absent, message):
    files = {name: data for name, data in files_of(archive()).items() if absent not in name}
    assert message in rv("report", pack(rv.dir / "part.tar.gz", files), status=1).stderr


def test_sizes_are_limited(rv):
    files = {**files_of(archive()), "formats/sched/x/format": bytes(2 << 20)}
    assert "limit of 1M" in rv("report", pack(rv.dir / "big.tar.gz", files), status=1).stderr


def test_a_written_archive_keeps_schedviz_rules(rv):
    result = rv("export", shared_data("lisa/trace.dat.gz"), "-o", "out.tar.gz")
    assert "may reject" not in result.stderr
    seen = {""}
    with tarfile.open(rv.dir / "out.tar.gz", "r:gz") as tar:
        for entry in tar:
            assert entry.name.rpartition("/")[0] in seen
            seen.add(entry.name)
            assert not entry.name.startswith("traces/") or entry.size % 4096 == 0
    assert {"options/overwrite", "topology/node0/cpu5/topology/core_id", "traces/cpu5"} <= seen
    assert figures(rv.report("out.tar.gz")) == figures(rv.report(shared_data("lisa/trace.dat.gz")))


def test_idle_while_overloaded_matches_schedviz(rv):
    """SchedViz computed these from an archive of the same events."""
    report = rv.report(shared_data("lisa/trace.dat.gz"))
    assert report["utilisation"]["idle_while_overloaded"] == {
        "wall_ns": 6916140, "per_cpu_ns": 6916140, "per_thread_ns": 7050920}
    assert sum(row["migrations"] for row in report["threads"]) == 28


@pytest.fixture
def dat(rv):
    path = rv.dir / "six.dat"
    path.write_bytes(gzip.decompress(shared_data("lisa/trace.dat.gz").read_bytes()))
    return path


def test_dat_agrees_with_trace_cmd(rv, dat):
    text = rv.command(need_tool("trace-cmd"), "report", "-t", "-R", dat).stdout
    counts, run_ns, since = Counter(), Counter(), {}
    lines = re.findall(r"\[(\d+)\] +(\d+)\.(\d{9}): (\w+): (.*)", text)
    times = [int(seconds + fraction) for _, seconds, fraction, _, _ in lines]
    for time, (cpu, _, _, name, fields) in zip(times, lines):
        counts[name] += 1
        if name == "sched_switch":
            leaving, coming = map(int, re.findall(r"(?:prev|next)_pid=(\d+)", fields))
            run_ns[leaving] += time - since.get(cpu, (times[0],))[0]
            since[cpu] = time, coming
    for time, tid in since.values():
        run_ns[tid] += times[-1] - time
    del run_ns[0]
    report = rv.report(dat)
    assert report["events"] == counts
    assert report["duration_ns"] == 2084449525380 - 2084021442860
    assert {row["tid"]: row["run_ns"] for row in report["threads"] if row["run_ns"]} == run_ns


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_dat_version_7_reads_the_same(rv, dat, compression):
    rv.command(need_tool("trace-cmd"), "convert", "-i", dat, "-o", "seven.dat",
               "--file-version", 7, "--compression", compression)
    assert essence(rv.report("seven.dat")) == essence(rv.report(dat))
    whole = (rv.dir / "seven.dat").read_bytes()
    (rv.dir / "cut.dat").write_bytes(whole[:-200])
    assert essence(rv.report("cut.dat")) == essence(rv.report(dat))

    (rv.dir / "cut.dat").write_bytes(whole[:-9000])
    result = rv("report", "--json", "cut.dat")
    assert "cut short" in result.stderr and "numbered as found" in result.stderr
    cpus, all_cpus = json.loads(result.stdout)["cpus"], rv.report(dat)["cpus"]
    assert [cpu["busy_ns"] for cpu in cpus[1:3]] == [cpu["busy_ns"] for cpu in all_cpus[1:3]]
    assert cpus[5]["unknown_ns"] > all_cpus[5]["unknown_ns"]

    (rv.dir / "cut.dat").write_bytes(whole[:len(whole) // 2])
    assert "before its first event" in rv("report", "cut.dat", status=1).stderr


@pytest.mark.parametrize("version", [6, 7])
def test_a_big_endian_dat_reads_the_same(rv, dat, version):
    little = dat
    if version == 7:
        little = rv.dir / "seven.dat"
        rv.command(need_tool("trace-cmd"), "convert", "-i", dat, "-o", little,
                   "--file-version", 7, "--compression", "none")
    (rv.dir / "big.dat").write_bytes(big_endian(little.read_bytes()))

    def switches(path):
        text = rv.command(need_tool("trace-cmd"), "report", "-t", "-R", path).stdout
        return [line for line in text.splitlines() if "sched_switch" in line]

    assert switches("big.dat") == switches(dat) != []
    assert essence(rv.report("big.dat")) == essence(rv.report(dat))


def test_a_cut_dat_is_read_up_to_the_cut(rv, dat):
    dat.write_bytes(dat.read_bytes()[:-40000])
    result = rv("report", "--json", dat)
    assert "cut short" in result.stderr
    assert 200 < json.loads(result.stdout)["events"]["sched_switch"] < 399


@pytest.mark.parametrize("offset, byte, message", [
    (10, b"8", "version '8'"), (15, b"\0", "page size")])
def test_a_dat_that_cannot_be_read_says_why(rv, dat, offset, byte, message):
    data = dat.read_bytes()
    dat.write_bytes(data[:offset] + byte + data[offset + 1:])
    assert message in rv("report", dat, status=1).stderr


def test_a_long_archive_reads_the_same_on_one_core_and_on_several(rv):
    """With several, threads unpack the pages and add up the events."""
    files = files_of(archive())
    pages, files["traces/cpu0"] = files["traces/cpu0"], b""
    for lap in range(5):
        for at in range(0, len(pages), 4096):
            time = int.from_bytes(pages[at:at + 8], "little") + lap * 3_000_000_000
            files["traces/cpu0"] += time.to_bytes(8, "little") + pages[at + 8:at + 4096]
    plain = pack(rv.dir / "long.tar", files, "w")
    rv("export", plain, "-o", "long.tar.gz")
    core = min(os.sched_getaffinity(0))
    alone = rv.command(need_tool("taskset"), "-c", core, rv.binary, "report", "--json", plain)
    expected = json.loads(alone.stdout)
    assert expected["events"]["sched_switch"] == 5 * 15056
    assert essence(rv.report(plain)) == essence(rv.report("long.tar.gz")) == essence(expected)
