"""Recording with --source pt: a real perf with a software event in the hardware's place."""
import os
import pickle
import re
import signal
import sys
from pathlib import Path

import pytest

from harness import compile_program, need_tool, wait_for
from pt import single_step

PMU = Path("/sys/bus/event_source/devices/intel_pt")
SOFTWARE_PERF = """
[ "$1" = --version ] && exec {version}
echo $$ >> {folder}/perf.pids
for word; do
    shift
    case $word in
    --event=*) set -- "$@" --event=cpu-clock/period=1000000/u -k CLOCK_MONOTONIC_RAW
               set -- "$@" -g --user-callchains ;;
    --snapshot*) ;;
    *) set -- "$@" "$word" ;;
    esac
done
unset SYSFS_PATH
exec {perf} "$@"
"""


def pretend_hardware(rv, script):
    caps = rv.dir / "sys/bus/event_source/devices/intel_pt/caps"
    caps.mkdir(parents=True)
    (caps / "psb_cyc").write_text("1\n")
    (rv.dir / "perf").write_text("#!/bin/sh\n" + script)
    (rv.dir / "perf").chmod(0o755)
    rv.env.update(SYSFS_PATH=str(rv.dir / "sys"), MAGIC_TRACE_PERF_PATH=str(rv.dir / "perf"),
                  HOME=str(rv.dir))


def software_perf(rv, version=None):
    perf = need_tool("perf")
    if rv.command(perf, "stat", "-e", "cpu-clock:u", "true", status=None).status:
        pytest.skip("perf events are not allowed here")
    answer = f"echo perf version {version}" if version else f"{perf} --version"
    pretend_hardware(rv, SOFTWARE_PERF.format(version=answer, perf=perf, folder=rv.dir))
    return compile_program("pt_spin.c")


def perf_pids(rv):
    return [int(word) for word in (rv.dir / "perf.pids").read_text().split()]


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def spin_ms(rv, *words):
    rows = rv.report(*words)["functions"]
    return sum(row["total_ns"] for row in rows if row["name"] == "spin") / 1e6


@pytest.mark.skipif(PMU.exists(), reason="this machine has Intel PT")
def test_without_the_hardware_the_error_says_why_and_what_to_use(rv):
    result = rv("run", "--source", "pt", "--", "touch", "ran", status=125)
    assert re.search(r"no Intel Processor Trace: the .*--source calls", result.stderr, re.DOTALL)
    assert not (rv.dir / "ran").exists()
    assert "not yet been run on Intel PT hardware" in " ".join(
        rv("doctor", status=None).stdout.split())


@pytest.mark.skipif(not PMU.exists(), reason="this machine has no Intel PT hardware")
@pytest.mark.parametrize("options", [[], ["--main-thread"], ["--full-execution"]])
def test_on_the_hardware(rv, options):
    rv("run", "--source", "pt", *options, "--", compile_program("pt_flow.c"), "calls")
    assert rv.trace().parents("round_of_calls") == {"calls": 8}


@pytest.mark.alone  # The switches of a busy machine overflow while perf is awaited.
@pytest.mark.parametrize("version", [None, "5.10"])
@pytest.mark.parametrize("options", [[], ["--main-thread"], ["--full-execution"]])
def test_run_to_the_end(rv, options, version):
    program = software_perf(rv, version)
    result = rv("run", "--source", "pt", *options, "--", program, status=7)
    assert result.stdout == "done\n"
    assert "warning" not in result.stderr
    assert 50 < spin_ms(rv) < 200
    assert {row["name"] for row in rv.report()["threads"]} == {"pt_spin"}
    assert all(map(has_ended, perf_pids(rv)))


def test_a_perf_that_takes_no_commands_is_driven_by_signals(rv):
    program = software_perf(rv, "5.4")
    result = rv("run", "--source", "pt", "--full-execution", "--duration", "200ms",
                "--z-print-perf-commands", "--", program, 8, status=7)
    assert "record -o" in result.stderr and "--control" not in result.stderr
    assert spin_ms(rv) > 0


def test_a_snapshot_at_each_hit_decodes_again_later(rv):
    program = software_perf(rv)
    result = rv("run", "--source", "pt", "--trigger", "checkpoint", "--multi-snapshot",
                "--working-directory", "kept", "--z-print-perf-commands", "--", program, 4,
                status=7)
    assert re.search(r"perf record -o \S+/perf.data --timestamp "
                     r"--event=intel_pt/cyc=1,cyc_thresh=1,mtc_period=0/u -p \d+ --snapshot=e "
                     r"--control=fd:3,4", result.stderr)
    assert rv.trace().instants and len(re.findall("Snapshot taken", result.stderr)) >= 2
    first = spin_ms(rv)
    assert first > 100
    rv("decode", "--working-directory", "kept", "-o", "again.fxt")
    assert spin_ms(rv, "again.fxt") == first


def test_attach_to_two_processes_and_leave_them_running(rv):
    program = software_perf(rv)
    targets = [rv.start_command(program, 400) for _ in range(2)]
    pids = ",".join(str(target.pid) for target in targets)
    rv("attach", "--source", "pt", "--pid", pids, "--duration", "300ms")
    assert {span.pid for span in rv.trace().named("spin")} == {target.pid for target in targets}
    assert not any(has_ended(target.pid) for target in targets)
    assert all(map(has_ended, perf_pids(rv)))


def test_perf_dying_is_an_error_and_the_program_goes_on(rv):
    software_perf(rv)
    target = rv.start_command("sleep", 60)
    tracer = rv.attach(target.pid, "--source", "pt")
    os.kill(perf_pids(rv)[0], signal.SIGKILL)
    assert "perf record was killed by signal 9" in tracer.wait(1).stderr
    assert not has_ended(target.pid)


def test_perf_does_not_outlive_a_killed_rearview(rv):
    software_perf(rv)
    tracer = rv.attach(rv.start_command("sleep", 60).pid, "--source", "pt")
    tracer.signal(signal.SIGKILL)
    wait_for(lambda: has_ended(perf_pids(rv)[0]), "the end of perf")


def test_perf_refusing_to_start_is_quoted(rv):
    pretend_hardware(rv, f'exec {need_tool("perf")} "$@"')
    result = rv("run", "--source", "pt", "--", "touch", "ran", status=125)
    assert re.search("perf record failed with status .*intel_pt/", result.stderr)
    assert not (rv.dir / "ran").exists()


def test_a_missing_perf_and_a_bad_resolution_are_explained(rv):
    pretend_hardware(rv, "echo perf version 6.1")
    assert "Low, Normal, High or" in rv("run", "--timer-resolution", "Fine", "true",
                                        status=None).stderr
    (rv.dir / "perf").unlink()
    assert "install your distribution's perf" in rv("run", "--source", "pt", "true",
                                                    status=125).stderr


@pytest.mark.alone
def test_packets_come_onto_the_clock_of_the_other_sources(rv):
    steps = single_step(compile_program("pt_flow.c"), "once")
    (rv.dir / "steps").write_bytes(pickle.dumps(steps))
    library = compile_program("pt_ticks.c", flags="-shared -fPIC")
    pretend_hardware(rv, f"PYTHONPATH={Path(__file__).parent} exec {sys.executable} -m "
                         f'pt.canned_perf {rv.dir}/steps {library} "$@"')
    program = compile_program("pt_spin.c")
    target = rv.start_command(program, 400)
    result = rv("attach", "--source", "pt", "--pid", target.pid, "--trigger", "checkpoint")
    assert "warning" not in result.stderr
    trace = rv.trace()
    assert trace.parents("choose") == {"round_of_calls": 12}
    (main,) = trace.named("main")
    (hit,) = trace.instants
    assert hit.start_ns < main.start_ns < main.end_ns < rv.report()["duration_ns"] < 30e9
