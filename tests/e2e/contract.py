"""What a release stores and offers, as tests/stored/VERSION keeps it for test_contract.py.

`python3 tests/e2e/contract.py`, as root, makes that folder for the version that is built. The
programs run as an ordinary user and in a private /opt, so nothing of the machine is recorded.
"""
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, Iterator

from fxt_builder import BLOCKED, RUNNING, Builder
from harness import ROOT, Workspace, compile_program
from pt import single_step

STORED = ROOT / "tests" / "stored"
PLACE = Path("/opt/example")
# Their JSON is kept, and must come again. They run in the release's folder.
QUESTIONS = [
    "report calls.fxt --tree",
    "report calls.fxt --function lookup --diff crash.fxt",
    "report samples.fxt.zst",
    "report scheduler.fxt --antagonists 11",
    "report scheduler.tar.gz --antagonists 11",
]
# Only the keys of their JSON are kept: a later release may judge better, and machines differ.
OPEN_QUESTIONS = ["explain calls.fxt", "explain scheduler.fxt", "explain crash.fxt",
                  "functions bare", "doctor"]


def ask(rv: Workspace, folder: Path, question: str) -> Any:
    return json.loads(rv(*question.split(), "--json", cwd=folder).stdout)


def key_paths(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from key_paths(item, f"{path}.{key}")


def option_forms(rv: Workspace) -> dict[str, list[str]]:
    """For each command, its options as --help has them. `=` marks one that takes a value."""
    listing = rv("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    forms = {}
    for command in re.findall(r"^  (\w+)", listing, re.M):
        found = re.findall(r"^  (-[\w-]+(?:, --[\w-]+)?)( \S+)?", rv(command, "--help").stdout,
                           re.M)
        forms[command] = sorted({
            name + "=" * bool(value) + choice for names, value in found
            for name in names.split(", ")
            for choice in ["", *(value.split()[0].split("|") if value.islower() and "|" in value
                                 else [])]})
    return forms


def _record_calls_and_samples(user: Workspace) -> None:
    flags = f"-O2 -static -ffile-prefix-map={ROOT}=. -fdebug-prefix-map={Path.cwd()}=."
    for name in "planted", "sampled":
        shutil.copy(compile_program(f"{name}.c", flags=flags), PLACE)
    only = [f"--only={name}" for name in ["main", "handle_request", "parse", "lookup", "respond",
                                          "corrupt", "compact*", "merge_runs", "*mutex_*lock"]]
    user("run", *only, "--trigger", "handle_request>20ms", "--working-directory", "calls",
         "-o", "calls.fxt", "./planted", "mutex", 20, cwd=PLACE)
    user("run", *only, "--full-execution", "--working-directory", "full", "-o", "crash.fxt",
         "./planted", "crash", 8, cwd=PLACE, status=139)
    user("run", "--source", "sample", "--timer-resolution", "Low", "--working-directory",
         "samples", "-o", "samples.fxt.zst", "./sampled", "library", 30, cwd=PLACE)
    for name in "planted", "sampled":
        (PLACE / name).unlink()


def _record_pt(rv: Workspace) -> None:
    """With the tests' stand-in for the hardware."""
    flags = "-O2 -g0 -static -nostdlib -fno-stack-protector -e begin -Wl,--build-id,-n"
    bare = Path(shutil.copy(compile_program("bare.c", flags=flags), PLACE))
    (rv.dir / "steps").write_bytes(pickle.dumps(single_step(bare, start="trunk")))
    (rv.dir / "sys/bus/event_source/devices/intel_pt/caps").mkdir(parents=True)
    library = compile_program("pt_ticks.c", flags="-shared -fPIC")
    (rv.dir / "perf").write_text(
        f"#!/bin/sh\nPYTHONPATH={Path(__file__).resolve().parent} exec {sys.executable} "
        f'-m pt.canned_perf {rv.dir}/steps {library} "$@"')
    (rv.dir / "perf").chmod(0o755)
    rv("run", "--source", "pt", "--no-sched", "--working-directory", "pt", "-o", os.devnull,
       "./bare", cwd=PLACE,
       env={"SYSFS_PATH": str(rv.dir / "sys"), "MAGIC_TRACE_PERF_PATH": str(rv.dir / "perf")})
    [data] = PLACE.glob("pt/*/perf.data")
    release = os.uname().release.encode()
    data.write_bytes(data.read_bytes().replace(release, b"0" * len(release)))


def _make_up_a_schedule(rv: Workspace) -> None:
    """In microseconds: 11 runs, sleeps from 100, is woken by 12 at 300, and has the CPU at 700."""
    trace = Builder()
    trace.thread(11, "server", pid=11)
    trace.thread(12, "backup", pid=12)
    trace.switch(0, 0, 0, RUNNING, 11)
    trace.switch(100_000, 0, 11, BLOCKED, 12)
    trace.wakeup(300_000, 0, 11, waker=12)
    trace.switch(700_000, 0, 12, BLOCKED, 11)
    trace.switch(1_000_000, 0, 11, BLOCKED, 0)
    for name in "scheduler.fxt", "scheduler.tar.gz":
        rv("export", trace.save(rv.dir), "-o", PLACE / name)


def _describe(rv: Workspace) -> None:
    routes = re.findall(r'\{ "([^"]+)", answer_', (ROOT / "src/view/routes.c").read_text())
    files = {
        "answers.json": {question: ask(rv, PLACE, question) for question in QUESTIONS},
        "interface.json": {
            "options": option_forms(rv),
            "keys": {question: sorted(set(key_paths(ask(rv, PLACE, question))))
                     for question in OPEN_QUESTIONS},
            "routes": sorted(routes),
        },
    }
    for name, content in files.items():
        (PLACE / name).write_text(json.dumps(content, indent=1) + "\n")
    shutil.copy(ROOT / "include" / "rearview.h", PLACE)


def main() -> None:
    if sys.argv[1:] != ["--inside"]:
        os.execvp("unshare", ["unshare", "--mount", sys.executable, __file__, "--inside"])
    subprocess.run(["mount", "-t", "tmpfs", "none", PLACE.parent], check=True)
    PLACE.mkdir()
    PLACE.chmod(0o777)
    with Workspace() as rv, Workspace(unprivileged=True) as user:
        folder = STORED / rv("--version").stdout.split()[1]
        if folder.exists():
            sys.exit(f"{folder} exists, and what a release stored never changes")
        _record_calls_and_samples(user)
        _record_pt(rv)
        _make_up_a_schedule(rv)
        _describe(rv)
    local_path = re.compile(rf"/tmp/|/usr/|{re.escape(str(ROOT))}".encode())
    for path in filter(Path.is_file, PLACE.rglob("*")):
        assert not local_path.search(path.read_bytes()), f"{path} holds a path of this machine"
    shutil.copytree(PLACE, folder)


if __name__ == "__main__":
    main()
