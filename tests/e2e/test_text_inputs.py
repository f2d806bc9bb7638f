"""Every text input reads the same in the shapes that editors and other systems give it."""
import io
import tarfile

import pytest

from harness import ROOT, shared_data

SAMPLES = ("a 7/7 1.000000: 1000 cpu-clock:\n\t1004 [unknown] ([unknown])\n\t500 main (a)\n\n"
           "a 7/7 1.001000: 3000 cpu-clock:\n\t2004 [unknown] ([unknown])\n\t500 main (a)\n")
BRANCHES = ("7/7 1.000000000: jcc 1000 main+0x0 => 1008 main+0x8\n"
            "7/7 1.000000001: call 1010 main+0x10 => 2000 leaf+0x0\n"
            "7/7 1.000000005: return 2010 leaf+0x10 => 1015 main+0x15\n")
SHAPES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "blank-lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "header": lambda text: "Copied from the server: run 2\n\n" + text,
    "trailing-spaces": lambda text: text.replace("\n", " \n"),
}


@pytest.fixture(params=SHAPES)
def reshape(request):
    return lambda text: SHAPES[request.param](text).encode()


def test_perf_samples_and_a_perf_map(rv, reshape):
    (rv.dir / "perf-7.map").write_bytes(reshape("1000 10 JS:*one two\n2000 20 other\n"))
    rv("decode", "--perf-map-file", "perf-7.map", "-", input=reshape(SAMPLES))
    totals = {row["name"]: row["total_ns"] for row in rv.report()["functions"]}
    assert totals == {"main": 4000, "JS:*one two": 1000, "other": 3000}


def test_perf_branches(rv, reshape):
    rv("decode", "-", input=reshape(BRANCHES))
    [leaf] = rv.trace().named("leaf")
    assert (leaf.path, leaf.end_ns - leaf.start_ns) == (["main", "leaf"], 4)


def test_the_hits_of_magic_trace(rv, reshape):
    (rv.dir / "perf.data").symlink_to(ROOT / "tests/fuzz/seeds/perf_data/samples")
    (rv.dir / "hits.sexp").write_bytes(
        reshape("((on_slow\n ((timestamp 1s) (passed_val 9)\n  (tid 7))))\n"))
    rv("decode", ".")
    assert [hit.args for hit in rv.trace().instants if "on_slow" in hit.name] == [{"value": 9}]


@pytest.mark.parametrize("name", ["ebpf_trace.tar.gz", "test.tar.gz"])
def test_the_texts_in_an_archive(rv, reshape, name):
    path = shared_data(f"schedviz/{name}")
    with tarfile.open(path) as original, tarfile.open(rv.dir / "copy.tar", "w") as copy:
        for entry in filter(tarfile.TarInfo.isfile, original):
            data = original.extractfile(entry).read()
            if entry.name.endswith(("ebpf_trace", "/format", "header_page", ".textproto")):
                data = reshape(data.decode())
            entry.size = len(data)
            copy.addfile(entry, io.BytesIO(data))
    assert rv.report("copy.tar") == rv.report(path)
