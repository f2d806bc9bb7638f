"""`attach`: choosing processes, the ways a recording ends, refusals, and real servers."""
import http.client
import http.server
import json
import os
import re
import signal
import threading
import time
from pathlib import Path

import pytest
from harness import free_port, need_namespaces, need_root, need_tool, wait_for, wait_for_port
from puppetry import Puppet, hits, puppet, start_puppet


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_recording_and_spares_the_target(rv, number):
    program = start_puppet(rv)
    tracer = rv.attach(program.pid, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    program.do("quick 6")
    tracer.signal(number)
    tracer.wait()
    assert program.tracer == 0
    program.do("quick 1")
    assert rv.trace().counts()["handle"] == 6


def test_the_death_of_the_target_ends_the_recording(rv):
    program = start_puppet(rv)
    tracer = rv.attach(program.pid)
    program.do("quick 6")
    program.process.signal(signal.SIGKILL)
    assert "killed by SIGKILL" in tracer.wait().stderr
    assert rv.trace().counts()["handle"] == 6


def test_several_processes_until_the_last_ends(rv):
    first, second = start_puppet(rv), start_puppet(rv)
    tracer = rv.attach(f"{first.pid},{second.pid}")
    first.send("quick 1", "exit 0")
    first.process.wait()
    second.send("quick 2", "exit 0")
    tracer.wait()
    assert [call.pid for call in rv.trace().named("handle")] == [first.pid, second.pid, second.pid]


def test_two_threads_name_one_process(rv):
    program = start_puppet(rv)
    program.send("thread 600000")
    tid = program.process.wait_stdout(r"^tid (\d+)")[1]
    tracer = rv.attach(f"{program.pid},{tid}")
    program.process.signal(signal.SIGKILL)
    tracer.wait()
    assert [call.tid for call in rv.trace().named("handle")] == [int(tid)]


def test_existing_children_are_included_unless_left_out(rv):
    child = Puppet(rv.start_command("sh", "-c", f"{puppet()}; true"))
    tracer = rv.attach(child.process.pid, "--trigger", "submit")
    child.do("submit 1")
    tracer.wait()
    assert [hit["tid"] for hit in hits(rv)] == [child.pid]
    tracer = rv.attach(child.process.pid, "--no-children")
    assert child.tracer == 0
    tracer.interrupt()


def test_a_replaced_binary(rv):
    path = rv.copy(puppet())
    program = Puppet(rv.start_command(path))
    path.unlink()
    rv.copy(Path("/bin/true"), "puppet")
    tracer = rv.attach(program.pid, "--trigger", "submit")
    program.do("submit 1")
    tracer.wait()
    assert rv.trace().counts()["submit"] == 1


def test_a_process_in_a_container(rv):
    unshare = need_namespaces("--pid", "--fork", "--mount-proc")
    (rv.dir / "inside").mkdir()
    setup = f"mount -t tmpfs none inside; cp {puppet()} inside; exec inside/puppet"
    program = Puppet(rv.start_command(*unshare, "sh", "-c", setup))
    assert program.pid == 1
    outer = program.process.pid
    pid = int(Path(f"/proc/{outer}/task/{outer}/children").read_text())
    tracer = rv.attach(pid, "--trigger", "handle>200ms", "--working-directory", "raw")
    program.do("thread 250")
    tracer.wait()
    program.send("exit 0")
    program.process.wait()
    rv("decode", "--working-directory", "raw")
    assert [call.pid for call in rv.trace().named("dawdle")] == [pid]


def test_duration_zero_takes_the_stacks(rv):
    program = start_puppet(rv)
    program.block(1)
    maps = Path(f"/proc/{program.pid}/maps").read_text()
    rv("attach", program.pid, "--duration", "0")
    assert Path(f"/proc/{program.pid}/maps").read_text() == maps
    assert rv.trace().named("dawdle")[0].path[-2:] == ["handle", "dawdle"]
    program.unblock()


def test_a_stopped_rearview_does_not_stall_a_full_recording(rv):
    program = start_puppet(rv)
    tracer = rv.attach(program.pid, "--full-execution", "--snapshot-size", "64k")
    tracer.signal(signal.SIGSTOP)
    program.do("quick 200000")
    tracer.signal(signal.SIGCONT)
    tracer.interrupt()
    assert {row["name"]: row["calls"] for row in rv.report()["functions"]}["handle"] == 200000


def test_fzf_picks_the_process(rv):
    need_tool("fzf")
    program = start_puppet(rv)
    rv("attach", "--duration", "0",
       env={"FZF_DEFAULT_OPTS": f"--select-1 --exit-0 --query '^{program.pid} puppet$'"})
    assert {span.pid for span in rv.trace().spans} == {program.pid}


def test_without_a_choice_the_way_to_name_a_process_is_given(rv):
    assert re.search("--pid PID.*install fzf", rv("attach", status=2, env={"PATH": "/"}).stderr)
    assert "--pid PID" in rv("attach", status=2, env={"FZF_DEFAULT_OPTS": ""}).stderr


def test_refusals_name_the_cause(rv):
    assert "no process 2147483647" in rv("attach", "--pid", 2**31 - 1, status=1).stderr
    assert "pgrep" in rv("attach", "--pid", "nginx", status=2).stderr
    program, other = start_puppet(rv), start_puppet(rv)
    rv.attach(program.pid, "-o", "first.fxt")
    done = rv("attach", "--pid", f"{other.pid},{program.pid}", status=1)
    assert f"already traced by rearview-keeper (pid {program.tracer})" in done.stderr
    assert other.tracer == 0
    other.do("quick 1")
    assert os.listdir(rv.dir) == []


def test_the_process_of_another_user_is_refused(rv, rv_user):
    need_root("two users")
    done = rv_user("attach", "--pid", start_puppet(rv).pid, "--trigger", "handle", status=1)
    assert "CAP_SYS_PTRACE" in done.stderr


def test_doctor_agrees_with_what_works(rv_user):
    checks = json.loads(rv_user("doctor", "--json", env={"PATH": "/"}).stdout)
    assert "apt install fzf" in checks["fzf"]["detail"]
    assert all(check["works"] or check["detail"] for check in checks.values())
    for key, words in [("ptrace_run", ["run"]), ("perf_events", ["profile", "--sampler=perf"]),
                       ("intel_pt", ["run", "--source=pt"]),
                       ("tracefs", ["sched", "-o", "t.fxt", "--"])]:
        assert checks[key]["works"] == (rv_user(*words, "true", status=None).status == 0), key
    assert len(re.findall(r"^(yes|no) ", rv_user("doctor").stdout, re.M)) == len(checks)


def test_redis_under_load(rv):
    port = free_port()
    server = rv.start_command(need_tool("redis-server"), "--port", port, "--bind", "127.0.0.1",
                              "--save", "", "--enable-debug-command", "yes")
    wait_for_port(port)

    def ask(*words):
        return rv.command(need_tool("redis-cli"), "-p", port, *words).stdout

    def increments():
        return int(ask("get", "count").strip() or 0)

    load = rv.start_command(need_tool("redis-benchmark"), "-p", port, "-c", 4, "-n", 10**9, "-q",
                            "incr", "count")
    wait_for(increments, "the load")
    tracer = rv.attach(server.pid, "--trigger", "processCommand@redis-server>300ms",
                       "--snapshot-size", "1M")
    before = increments()
    wait_for(lambda: increments() > before + 1000, "load while attached")
    assert ask("debug", "sleep", 0.4) == "OK\n"
    assert re.search(r"Watched processCommand: \d+,\d+", tracer.wait().stderr)
    [hit] = hits(rv)
    assert hit["kind"] == "slow" and hit["duration_ns"] >= 400_000_000
    assert "processCommand" in rv.trace().named("debugCommand")[0].path
    title = f"redis-server 127.0.0.1:{port}"
    assert re.search(f'{title}"'.encode(), (rv.dir / "trace.fxt").read_bytes())

    before = increments()
    wait_for(lambda: increments() > before + 1000, "load after the detach")
    assert load.alive() and "rror" not in load.stdout + load.stderr
    assert "total_error_replies:0" in ask("info", "stats")


class SlowUpstream(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.6)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


NGINX_CONFIGURATION = """
daemon off; worker_processes 2; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location / {{ return 200 "quick"; }}
        location /slow {{ proxy_pass http://127.0.0.1:{upstream}; }}
    }}
}}
"""


def test_nginx_under_load(rv):
    port = free_port()
    with http.server.HTTPServer(("127.0.0.1", 0), SlowUpstream) as upstream:
        threading.Thread(target=upstream.handle_request, daemon=True).start()
        (rv.dir / "nginx").mkdir()
        configuration = rv.dir / "nginx/nginx.conf"
        configuration.write_text(
            NGINX_CONFIGURATION.format(port=port, upstream=upstream.server_port))
        master = rv.start_command(need_tool("nginx"), "-p", configuration.parent, "-c",
                                  configuration, "-e", "stderr")
        wait_for_port(port)
        load = rv.start_command(need_tool("wrk"), "-t1", "-c4", "-d5m", "--timeout", "1m",
                                f"http://127.0.0.1:{port}/")
        tracer = rv.attach(master.pid, "--snapshot-size", "1M", "--key", "arg1", "--trigger",
                           "ngx_http_process_request..ngx_http_free_request>500ms")
        client = http.client.HTTPConnection("127.0.0.1", port)
        client.request("GET", "/slow")
        assert client.getresponse().status == 204
        client.close()
    assert re.search(r"Watched ngx_http_process_request\S+ [\d,]{3,} times", tracer.wait().stderr)
    [hit] = hits(rv)
    assert hit["kind"] == "interval" and hit["duration_ns"] >= 600_000_000
    assert hit["tid"] != master.pid
    assert rv.trace().named("ngx_http_upstream_finalize_request") or \
        rv.trace().named("ngx_http_free_request")

    report = load.interrupt().stdout
    assert "requests in" in report and "errors" not in report and "Non-2xx" not in report
    assert master.alive() and master.stderr == ""


def test_the_death_of_one_of_several_is_told(rv):
    one, other = start_puppet(rv), start_puppet(rv)
    tracer = rv.attach(f"{one.pid},{other.pid}")
    one.process.signal(signal.SIGABRT)
    tracer.wait_stderr(f"process {one.pid} was killed by SIGABRT")
    tracer.interrupt()


def test_another_namespaces_proc_is_refused(rv):
    """The outer namespace keeps every other process out of sight."""
    words = [*need_namespaces("--pid", "--fork", "--mount-proc"), need_tool("unshare"), "--pid",
             "--fork", rv.binary]
    done = rv.command(*words, "run", "touch", "ran", status=125)
    assert "another pid namespace" in done.stderr and not (rv.dir / "ran").exists()
    assert "another pid namespace" in rv.command(*words, "doctor").stdout
