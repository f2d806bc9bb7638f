"""A live process comes through attaching and detaching unharmed, whatever state it is in."""
import os
import random
import signal
import time

import pytest

from harness import THOROUGH, need_tool, procfs, wait_for
from harness.service import Service, service_program


def start(rv, *features):
    service = Service(rv, rv.copy(service_program()), *features)
    service.check()
    return service


def record_a_check(rv, service):
    """Attaches, lets the service work, and detaches. The trace must show that work."""
    tracer = rv.attach(service.pid, "--budget", "none", "--snapshot-size", "1M")
    interruptions = service.check()
    tracer.interrupt()
    assert procfs.tracer(service.pid) == 0
    calls = {row["name"]: row["calls"] for row in rv.report()["functions"]}
    assert calls["check"] == 1 and calls["walk"] >= 2047
    return interruptions


def assert_attach_is_harmless(rv, service):
    code = procfs.code_digests(service.pid)
    assert record_a_check(rv, service) == 0
    assert service.check() == 0
    assert procfs.code_digests(service.pid) == code
    service.finish()


@pytest.mark.parametrize("features, rounds", [
    pytest.param(["busy"], 1000 if THOROUGH else 30, id="busy"),
    pytest.param(["busy", "threads"], 200 if THOROUGH else 8, id="threads"),
    pytest.param(["busy", "children"], 200 if THOROUGH else 8, id="children"),
    pytest.param(["busy", "threads", "children"], 200 if THOROUGH else 8, id="both"),
])
def test_soak(rv, features, rounds):
    service = start(rv, *features)
    code, descriptors = procfs.code_digests(service.pid), procfs.descriptors(service.pid)
    mapping_counts = []
    for _ in range(rounds):
        assert record_a_check(rv, service) == 0
        assert procfs.code_digests(service.pid) == code
        assert procfs.descriptors(service.pid) == descriptors
        mapping_counts.append(len(procfs.mappings(service.pid)))
    # Threads that come and go leave a few stacks, arenas and rings, but not more with each round.
    assert mapping_counts[-1] <= mapping_counts[2] + (6 if "threads" in features else 0)
    assert service.check() == 0
    service.finish()


def kill_front(tracer):
    """Returns the children that it leaves."""
    tracer.signal(signal.SIGSTOP)
    wait_for(lambda: procfs.status(tracer.pid, "State") in "TZ", "the front to stop")
    children = procfs.children(tracer.pid) if procfs.status(tracer.pid, "State") == "T" else []
    tracer.signal(signal.SIGKILL)
    return children


@pytest.mark.parametrize("victims", ["front", "keeper", "front and keeper"])
@pytest.mark.parametrize("options", [[], ["--full-execution", "--only", "compute"]],
                         ids=["ring", "lossless"])
def test_kill_9_at_random_moments(rv, victims, options):
    service = start(rv, "busy", "threads", "children")
    code = procfs.code_digests(service.pid)
    attach = ["attach", "--pid", service.pid, "--duration", "10ms", "--snapshot-size", "256k"]
    record_a_check(rv, service)
    began = time.monotonic()
    rv(*attach, *options)
    lifetime = time.monotonic() - began
    chance = random.Random(victims)
    for _ in range(100 if THOROUGH else 8):
        tracer = rv.start(*attach, *options)
        if chance.random() < 0.7:  # Most of the risk lies in the moments after the first stop.
            while tracer.alive() and not procfs.tracer(service.pid):
                time.sleep(0.0001)
        time.sleep(lifetime * chance.random() ** 3)
        keepers = kill_front(tracer) if "front" in victims else []
        if "keeper" in victims:
            procfs.kill_tracer(service.pid)
        tracer.wait(None)
        wait_for(lambda: all(procfs.status(pid, "State") in "Z" for pid in keepers),
                 "a keeper that had yet to attach to end")
        procfs.wait_untraced(service.pid)
        service.check()
    record_a_check(rv, service)
    assert procfs.code_digests(service.pid) == code
    service.finish()


def test_sleeping_target(rv):
    service = start(rv)
    wait_for(lambda: procfs.status(service.pid, "State") == "S", "the service to sleep")
    rv("attach", "--pid", service.pid, "--duration", "20ms")
    assert [span.path[-2] for span in rv.trace().named("epoll_wait")][:1] == ["main"]
    assert_attach_is_harmless(rv, service)


def is_stopped(pid):
    return all(procfs.status(thread, "State") in "Tt" for thread in procfs.threads(pid))


def stop(service):
    service.process.signal(signal.SIGSTOP)
    wait_for(lambda: is_stopped(service.pid), "the service to stop")


@pytest.mark.parametrize("when", ["before attaching", "while attached"])
def test_stopped_target_stays_stopped(rv, when):
    service = start(rv, "busy")
    code = procfs.code_digests(service.pid)
    if when == "before attaching":
        stop(service)
    tracer = rv.attach(service.pid)
    if when == "while attached":
        stop(service)
    tracer.interrupt()
    wait_for(lambda: procfs.status(service.pid, "State") == "T", "the service to stay stopped")
    wait_for(lambda: is_stopped(service.pid), "every thread to stay stopped")
    assert procfs.code_digests(service.pid) == code
    service.process.signal(signal.SIGCONT)
    service.check()
    service.finish()


def test_stopped_target_continues_while_attached(rv):
    service = start(rv, "busy")
    stop(service)
    tracer = rv.attach(service.pid, "--budget", "none")
    service.process.signal(signal.SIGCONT)
    service.check()
    tracer.interrupt()
    assert "check" in {row["name"] for row in rv.report()["functions"]}
    service.finish()


def test_target_exits_while_attached(rv):
    service = start(rv, "busy", "threads")
    tracer = rv.attach(service.pid, "--snapshot-size", "256k")
    service.check()
    service.finish()
    tracer.wait()
    assert "exit" in {row["name"] for row in rv.report()["functions"]}


def test_target_exits_during_the_attach(rv):
    chance = random.Random(1)
    for _ in range(100 if THOROUGH else 10):
        service = start(rv, "busy", "threads")
        tracer = rv.start("attach", "--pid", service.pid, "--snapshot-size", "64k")
        wait_for(lambda: procfs.tracer(service.pid) or not tracer.alive(), "the first stop")
        time.sleep(0.02 * chance.random() ** 3)
        service.finish()
        result = tracer.wait(None)
        assert result.status == 0 or result.status == 1 and str(service.pid) in result.stderr


def test_exec_from_a_thread_while_attached(rv):
    service = start(rv, "busy")
    tracer = rv.attach(service.pid, "--budget", "none", "--snapshot-size", "1M")
    service.process.send("exec\n")
    service.process.wait_stdout("^ready", 2)
    assert service.check() == 0
    tracer.interrupt()
    assert {"exec_anew", "check"} <= {row["name"] for row in rv.report()["functions"]}
    assert_attach_is_harmless(rv, service)


@pytest.mark.parametrize("confinement", ["seccomp", "mdwe-filter", "mdwe-prctl"])
@pytest.mark.parametrize("user", ["rv", "rv_user"])
def test_usual_confinement_is_no_obstacle(request, user, confinement):
    rv = request.getfixturevalue(user)
    service = start(rv, "busy", "threads", confinement)
    if confinement != "mdwe-prctl" and (user == "rv_user" or os.geteuid() != 0):
        # Only root may read a filter, so anybody else has to vouch for it.
        result = rv("attach", "--pid", service.pid, "--duration", "20ms")
        assert "REARVIEW_TRUST_SECCOMP=1" in result.stderr and "sampl" in result.stderr
        rv.env["REARVIEW_TRUST_SECCOMP"] = "1"
    assert_attach_is_harmless(rv, service)


@pytest.mark.parametrize("confinement", ["memfd-fails", "memfd-kills"])
def test_strict_filter_does_not_cost_the_target_its_life(rv, confinement):
    service = start(rv, "busy", confinement)
    code = procfs.code_digests(service.pid)
    result = rv("attach", "--pid", service.pid, "--duration", "20ms", status=None)
    assert result.status == 0 or "seccomp" in result.stderr
    assert service.check() == 0
    assert procfs.code_digests(service.pid) == code


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_binary_is_gone(rv, fate):
    service = start(rv, "busy")
    (rv.dir / "service").unlink()
    if fate == "replaced":
        rv.copy(need_tool("true"), "service")
    assert_attach_is_harmless(rv, service)


def test_deleted_binary_as_an_ordinary_user(rv_user):
    service = start(rv_user, "busy")
    (rv_user.dir / "service").unlink()
    assert_attach_is_harmless(rv_user, service)


@pytest.mark.parametrize("user", ["rv", "rv_user"])
def test_target_in_a_container(request, user):
    """It has its own process ids, and its file is in a mount that rearview does not have."""
    rv = request.getfixturevalue(user)
    unshare = [need_tool("unshare"), "--mount", "--pid", "--fork", "--kill-child"]
    if user == "rv_user" or os.geteuid() != 0:
        unshare.append("--map-root-user")
    if (probe := rv.command(*unshare, "true", status=None)).status != 0:
        pytest.skip(f"cannot make namespaces: {probe.stderr.strip()}")
    rv.copy(service_program())
    script = "mkdir box && mount -t tmpfs none box && mv service box && exec box/service $*"
    service = Service(rv, *unshare, "sh", "-c", script, "sh", "busy", "threads", "children")
    assert service.pid == 1
    [service.pid] = procfs.children(service.process.pid)
    assert_attach_is_harmless(rv, service)
