"""`explain`, on programs with a planted cause, on redis, and on traces from other sources."""
import json
import signal

import pytest
from fxt_builder import Builder
from harness import (THOROUGH, compile_program, free_port, need_root, need_tool, procfs,
                     shared_data, wait_for, wait_for_port)
from planted import CAUSES, record


def explain(rv, *words):
    result = json.loads(rv("explain", "--json", *words).stdout)
    parts = [cause["ns"] for cause in result["causes"]]
    assert parts == sorted(parts, reverse=True)
    assert sum(parts) + result.get("usual_ns", 0) == result["duration_ns"]
    return result


def assert_found(attempt):
    """Even an idle machine now and then holds up another call for longer than the planted one, so
    a miss is made good by four hits, and a second one fails. A thorough test asks for 19 of 20."""
    hits, misses = 0, []
    while hits < (19 if THOROUGH else 4 if misses else 2):
        hit, result = attempt()
        hits += bool(hit)
        misses += [] if hit else [result]
        assert len(misses) <= 1, misses


@pytest.mark.alone
@pytest.mark.parametrize("name", CAUSES)
def test_the_planted_cause_comes_first(rv, name):
    if name == "fsync" and "tmpfs" in rv.command("stat", "-f", "-c", "%T", ".").stdout:
        pytest.skip("fsync waits for nothing on tmpfs")

    def attempt():
        record(rv, name)
        result = explain(rv, "--function", "handle_request")
        has_wakers = rv.report()["notes"]["states"] == "ftrace"
        return result["causes"] and CAUSES[name].matches(result["causes"][0], has_wakers), result

    assert_found(attempt)


@pytest.mark.alone
def test_it_picks_the_call_by_itself(rv):
    def attempt():
        record(rv, "sleep")
        result = explain(rv)
        return (result["function"], result["calls"]) == ("handle_request", 200), result

    assert_found(attempt)


@pytest.mark.alone
def test_with_nothing_planted_no_code_is_blamed(rv):
    def attempt():
        record(rv, "nothing")
        result = explain(rv)
        if result["stands_out"]:
            return result["causes"][0]["kind"] == "preempted", result
        return "nothing stands out" in rv("explain").stdout and not result["causes"], result

    assert_found(attempt)


@pytest.mark.alone
def test_a_trigger_is_explained_at_once(rv):
    need_root("seeing wakers")

    def attempt():
        said = rv("run", "--trigger", "lookup>30ms", "--", compile_program("planted.c"),
                  "mutex").stderr
        return "blocked in pthread_mutex_lock" in said and 'woken by "compactor"' in said, said

    assert_found(attempt)


@pytest.mark.alone
def test_an_interval_is_explained(rv):
    def attempt():
        rv("run", "--trigger", "respond..parse>35ms", "--", compile_program("planted.c"), "sleep")
        result = explain(rv)
        assert (result["function"], result["subject"]) == ("respond..parse", "interval")
        return "usleep" in result["causes"][0]["path"] and result["typical_ns"] < 10**6, result

    assert_found(attempt)


def test_a_deadlock_shows_both_threads(rv):
    record(rv, "deadlock")
    result = explain(rv)
    assert result["unfinished"]
    stacks = {thread["name"]: [frame["name"] for frame in thread["stack"]]
              for thread in result["stacks"]}
    assert list(stacks) == ["planted", "journalist"] and "lookup" in stacks["planted"]
    assert all("pthread_mutex_lock" in stack for stack in stacks.values())
    assert "had not returned after" in rv("explain").stdout


def test_a_hang_begins_with_its_stacks(rv):
    sleeper = rv.start_command("sleep", 600)
    wait_for(lambda: procfs.status(sleeper.pid, "State") == "S", "the sleep")
    rv("attach", "--pid", sleeper.pid, "--duration", 0)
    said = rv("explain").stdout
    assert said.startswith("Where each thread was") and said.count("for at least") == 1


def test_a_crash_shows_the_stack_and_last_calls(rv):
    rv("run", "--", compile_program("planted.c"), "crash", status=128 + signal.SIGSEGV)
    thread, = explain(rv)["stacks"]
    assert [frame["name"] for frame in thread["stack"]][-4:] == [
        "main", "handle_request", "respond", "corrupt"]
    assert len(thread["last_calls"]) == 8
    assert rv("explain").stdout.startswith("Where each thread was when the program was killed")


@pytest.mark.alone
def test_an_ordinary_user_hears_how_to_see_wakers(rv_user):
    record(rv_user, "mutex")
    if rv_user.report()["notes"]["states"] != "perf":
        pytest.skip("this user gets either no thread states, or all")

    def attempt():
        record(rv_user, "mutex")
        result = explain(rv_user, "--function", "lookup")
        by = result["causes"][0]["by"] if result["causes"] else None
        return by and by["guessed"] and "merge_runs" in by["path"], result

    assert_found(attempt)
    said = rv_user("explain", "--function", "lookup").stdout
    assert "probably woken by" in said and "as root" in said
    record(rv_user, "sleep")
    assert explain(rv_user, "--function", "usleep")["causes"][0]["by"] is None


def test_without_states_the_kind_is_unknown(rv):
    record(rv, "sleep", "--no-sched")
    result = explain(rv, "--function", "usleep")
    assert result["causes"][0]["kind"] == "unknown" and result["causes"][0]["ns"] > 39 * 10**6
    assert "no thread states" in result["notes"][0]


@pytest.mark.alone
def test_a_short_ring_is_owned_up_to(rv):
    def attempt():
        rv("run", "--trigger", "handle_request>20ms", "--snapshot-size", "64k", "--",
           compile_program("planted.c"), "calls")
        result = explain(rv)
        return (result["causes"][0]["reason"] == "unrecorded"
                and "--snapshot-size" in result["notes"][0]), result

    assert_found(attempt)


@pytest.mark.alone
def test_a_sampled_trace_is_explained(rv):
    record(rv, "work", "--source", "sample")
    for words in [], ["--function", "handle_request"]:
        result = explain(rv, *words)
        assert any("rebuild_index" in cause["path"] for cause in result["causes"])
        assert "estimates" in result["notes"][0]


@pytest.mark.alone
def test_samples_do_not_claim_to_know_where_a_thread_slept(rv):
    record(rv, "sleep", "--source", "sample")
    if rv.report()["notes"]["states"] == "none":
        pytest.skip("thread states cannot be recorded here")
    text = rv("explain", "--function", "main").stdout
    assert "blocked near" in text and "Only a running thread is sampled" in text


def test_a_scheduler_trace_explains_its_longest_wait(rv):
    result = explain(rv, shared_data("schedviz/test.tar.gz"), "--thread", 17254,
                     "--from", "71.6us", "--to", "73us")
    cause, = result["causes"]
    assert (result["start_ns"], cause["kind"], cause["cpu"]) == (71547, "preempted", 0)
    assert cause["by"]["name"] in ("kauditd", "auditd")


def test_a_hardware_trace_is_explained(rv):
    result = explain(rv, shared_data("fxt/richiesams-trace.fxt"), "--function",
                     "_dl_relocate_object")
    assert (result["calls"], result["causes"][0]["path"][0]) == (3, "_dl_relocate_object")


def test_ranks_and_lone_calls(rv):
    trace, start = Builder(), 0
    for duration in [1000] * 50 + [9 * 10**6, 1000, 5 * 10**6]:
        trace.call("serve", start, start + duration)
        start += duration
    trace.call("main", 0, start)
    trace.save(rv.dir)
    assert [explain(rv, "--rank", rank)["duration_ns"] for rank in (1, 2)] == [9 * 10**6, 5 * 10**6]
    assert "no rank 3" in rv("explain", "--rank", 3, status=1).stderr
    assert not explain(rv, "--function", "serve", "--rank", 3)["stands_out"]
    lone = explain(rv, "--function", "main")
    assert (lone["typical_ns"], lone["causes"][0]["path"]) == (None, ["main", "serve"])
    assert "did you mean serve?" in rv("explain", "--function", "sevre", status=1).stderr


@pytest.mark.alone
def test_redis_with_one_slow_command(rv):
    port = free_port()
    server = rv.start_command(need_tool("redis-server"), "--port", port, "--bind", "127.0.0.1",
                              "--save", "", "--enable-debug-command", "yes")
    wait_for_port(port)
    client = [need_tool("redis-cli"), "-p", port]
    rv.command(*client, "debug", "populate", 400000)

    def attempt():
        tracer = rv.attach(server.pid)
        rv.command(*client, input="get key:1\n" * 500 + "keys nothing*\n" + "get key:2\n" * 100)
        tracer.interrupt()
        result = explain(rv)
        return any("keysCommand" in cause["path"] for cause in result["causes"][:2]), result

    assert_found(attempt)
