"""What any release stored still opens, and what it offered is still there. See contract.py."""
import json
import re
import shutil

import pytest

from contract import STORED, ask, key_paths, option_forms
from harness import compile_program
from test_sched_files import files_of, pack
from viewer import Viewer

FXT_VERSION_BLOB = bytes.fromhex("2500010004000100")  # Its header: raw, 4 bytes, the first name.


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir()))
def release(request):
    return STORED / request.param


def interface(release, part):
    return json.loads((release / "interface.json").read_text())[part]


def narrowed(found, wanted):
    """`found`, without the keys that were added since `wanted`."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        return {key: narrowed(found[key], wanted[key]) for key in found if key in wanted}
    if isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted):
        return [narrowed(*pair) for pair in zip(found, wanted)]
    return found


def column(report, key):
    return {row["name"]: row[key] for row in report["functions"]}


def test_this_version_has_its_samples(rv):
    assert (STORED / rv("--version").stdout.split()[1]).is_dir(), "run tests/e2e/contract.py"


def test_traces_and_archives_give_the_same_answers(rv, release):
    for question, answer in json.loads((release / "answers.json").read_text()).items():
        assert narrowed(ask(rv, release, question), answer) == answer, question


@pytest.mark.parametrize("name", ["scheduler.fxt", "scheduler.tar.gz"])
def test_the_schedule_is_the_one_that_was_made_up(rv, release, name):
    [row] = rv.report(release / name, "--thread", "server")["threads"]
    assert (row["run_ns"], row["sleep_ns"], row["wait_ns"]) == (400_000, 200_000, 400_000)


def test_the_slow_call_is_still_explained(rv, release):
    [cause, *_] = ask(rv, release, "explain calls.fxt")["causes"]
    assert (cause["kind"], cause["by"]["name"]) == ("blocked", "compactor")
    assert ask(rv, release, "explain crash.fxt")["stacks"][0]["stack"][-1]["name"] == "corrupt"


@pytest.mark.parametrize("folder, trace, function, key, least", [
    ("calls", "calls.fxt", "handle_request", "calls", 16),
    ("full", "crash.fxt", "handle_request", "calls", 7),
    ("samples", "samples.fxt.zst", "burn", "samples", 20),
])
def test_working_directories_decode_as_they_did(rv, release, folder, trace, function, key, least):
    rv("decode", release / folder)
    now, then = rv.report(), rv.report(release / trace)
    assert column(now, key)[function] == column(then, key)[function] >= least
    assert column(now, "total_ns")[function] == pytest.approx(column(then, "total_ns")[function],
                                                              rel=0.01)
    assert now["threads"] == then["threads"] and now["threads"][0]["run_ns"] > 0
    assert now["notes"]["hits"] == then["notes"]["hits"]


def test_a_working_directory_of_intel_pt_decodes(rv, release):
    rv("decode", release / "pt", "--executable", release / "bare")
    trace = rv.trace()
    assert (trace.parents("branch"), trace.parents("leaf")) == ({"trunk": 10}, {"branch": 30})


def later_json(data):
    return json.dumps({**json.loads(data), "version": 9}).encode()


def later_word_after(mark):
    return lambda data: re.sub(b"(?<=%s)[\1-\10]\0{3}" % re.escape(mark), b"\x09\0\0\0", data, 1)


@pytest.mark.parametrize("path, change", [
    ("calls.fxt", later_word_after(FXT_VERSION_BLOB)),
    ("calls/rearview.json", later_json),
    ("calls/*/*/calls", lambda data: re.sub(rb"^rvcalls\d", b"rvcalls9", data)),
    ("samples/*/*/samples", later_word_after(b"rvsample")),
    ("pt/*/*/pt.json", later_json),
])
def test_a_later_layout_is_refused(rv, release, path, change):
    shutil.copytree(release, rv.dir, dirs_exist_ok=True)
    [file] = rv.dir.glob(path)
    file.write_bytes(change(file.read_bytes()))
    assert re.search("error: .*(later|newer)", rv("decode", path.split("/")[0], status=1).stderr)
    assert not (rv.dir / "trace.fxt").exists()


def test_later_thread_states_are_left_out_with_a_warning(rv, release):
    [file] = shutil.copytree(release / "calls", rv.dir / "calls").glob("*/*/states.json")
    file.write_bytes(later_json(file.read_bytes()))
    assert re.search(r"warning: .*later release \(layout 9\)", rv("decode", "calls").stderr)
    file.write_text("{}")
    assert re.search("warning: .*states.json is damaged", rv("decode", "calls").stderr)


def test_a_later_archive_is_refused(rv, release):
    files = files_of(release / "scheduler.tar.gz")
    files["rearview/recording.json"] = later_json(files["rearview/recording.json"])
    moved = {path.replace("traces/", "pages/"): content for path, content in files.items()}
    for later in files, moved:
        refusal = rv("report", pack(rv.dir / "later.tar.gz", later), status=1).stderr
        assert "later release (layout 9)" in refusal


def test_commands_and_options_are_still_there(rv, release):
    offered = option_forms(rv)
    for command, forms in interface(release, "options").items():
        assert set(forms) <= set(offered[command]), command


def test_formats_are_still_written(rv, release):
    for name in "fxt", "json", "pprof", "folded", "svg", "flat", "schedviz":
        assert rv("export", release / "scheduler.fxt", "--format", name).raw_stdout


def test_json_keys_are_still_there(rv, release):
    for question, keys in interface(release, "keys").items():
        assert set(keys) <= set(key_paths(ask(rv, release, question))), question


def test_routes_still_answer(rv, release):
    """One that lacks a parameter says so, which a path that is no route does not."""
    (rv.dir / "index.html").write_text("Perfetto")
    viewer = Viewer(rv, release / "calls.fxt", "--perfetto-dir", ".")
    assert viewer.fetch("api/absent")[0].status == 404
    for route in interface(release, "routes"):
        assert viewer.fetch(route)[0].status in (200, 400), route


def test_programs_built_with_its_header_still_fire(rv, release):
    program = compile_program("marks.c", "marks_end.c", flags=f"-O2 -s -iquote {release}")
    for trigger, words, hit in [(".", ["snapshot"], ("call", 4242)),
                                (".>250ms", [], ("interval", 1))]:
        rv("run", "--trigger", trigger, program, *words)
        assert [(row["kind"], row["args"][0]) for row in rv.report()["notes"]["hits"]] == [hit]
