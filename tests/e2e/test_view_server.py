"""`rearview view` as a command and as an HTTP server."""
import json
import os
import re
import signal
import socket
import struct
from urllib.request import ProxyHandler, build_opener

import pytest

from harness import need_tool, wait_for
from made_trace import write_requests, write_trace
from puppetry import puppet, script, start_puppet
from viewer import Viewer, record_example


@pytest.fixture
def viewer(rv):
    return Viewer(rv, write_requests(rv.dir / "trace.fxt"))


def raw(viewer, request):
    """The status of the answer to these bytes, or None if the server just hangs up."""
    with socket.create_connection(viewer.address, timeout=60) as client:
        try:
            client.sendall(request)
            line = client.makefile("rb").readline()
        except ConnectionError:
            return None
    return int(line.split()[1]) if line else None


def outline_at(url):
    return json.load(build_opener(ProxyHandler({})).open(url + "api/trace"))


def test_prints_one_loopback_url_with_a_fresh_token(rv, viewer):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[0-9a-f]{32}/\n", viewer.process.stdout)
    assert Viewer(rv).prefix != viewer.prefix  # FILE is trace.fxt by default.
    listening = [line.split()[1] for line in open("/proc/net/tcp") if line.split()[3] == "0A"]
    assert f"0100007F:{viewer.address[1]:04X}" in listening


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_it_cleanly(viewer, number):
    viewer.process.signal(number)
    viewer.process.wait(0)


def test_the_page_may_load_nothing_from_elsewhere(viewer):
    response, body = viewer.fetch("")
    assert b"<canvas" in body
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert response.headers["Referrer-Policy"] == "no-referrer"
    assert viewer.fetch(viewer.prefix[:-1])[0].headers["Location"] == viewer.prefix


def test_needs_the_token(viewer):
    token = viewer.prefix.strip("/")
    other = token[:-1] + ("0" if token[-1] != "0" else "1")
    for path in "/", "/api/trace", f"/{other}/", f"/{token[:-1]}/", f"/{token}0/api/trace":
        response, body = viewer.fetch(path)
        assert response.status == 403 and token.encode() not in body


def test_refuses_a_foreign_host(viewer):
    port = viewer.address[1]
    for host in "localhost", f"LOCALHOST:{port}", "127.0.0.1:1", f"[::1]:{port}":
        assert viewer.fetch("api/trace", Host=host)[0].status == 200
    for host in ("other.test", f"other.test:{port}", "localhost.other.test", "192.0.2.1", "",
                 "127.0.0.1.other.test", "localhost:1@other.test", "[::1", "[::1]x"):
        assert viewer.fetch("api/trace", Host=host)[0].status == 403, host
    assert raw(viewer, f"GET {viewer.prefix} HTTP/1.0\r\n\r\n".encode()) == 403


def test_malformed_and_oversized_requests_get_an_error(viewer):
    start = f"GET {viewer.prefix} HTTP/1.1\r\nHost: localhost\r\n".encode()
    assert raw(viewer, b"\x16\x03\x01 nonsense\r\n\r\n") == 400
    assert raw(viewer, start + b"no colon\r\n\r\n") == 400
    assert raw(viewer, start + b"Content-Length: 99999999999\r\n\r\n") == 413
    assert raw(viewer, start + b"X: " + b"a" * 200_000 + b"\r\n\r\n") in (400, 413, None)
    chunked = b"Transfer-Encoding: chunked\r\n\r\n"
    assert raw(viewer, start + chunked + b"1" * 300_000) in (400, 413, None)
    assert viewer.fetch("", "POST")[0].status in (405, 501)
    assert viewer.api("trace")["calls"] == 23


@pytest.mark.parametrize("target, words", [
    ("api/marks", "`rows` is missing"),
    ("api/marks?rows=0,99&from=0&shift=0&pixels=9", "`rows` takes whole numbers below 4"),
    ("api/marks?rows=0&from=-1&shift=0&pixels=9", "`from` takes"),
    ("api/marks?rows=0&from=0&shift=64&pixels=9", "`shift` takes"),
    ("api/marks?from=0&shift=0&pixels=16384&rows=" + ",".join("0" * 200), "too many pixels"),
    ("api/functions?from=9&to=8", "`from` takes whole numbers below 9"),
    ("api/functions?threads=2", "`threads` takes"),
    ("api/span?row=0&index=1&step=none", "`index` takes whole numbers below 1"),
    ("api/search?text=a&go=up", "one of: next, previous, slowest"),
    ("api/search?text=%ff&go=next", "UTF-8"),
    ("api/trigger?hit=0", "`hit` takes"),
], ids=lambda value: value[:40])
def test_wrong_parameters_are_named(viewer, target, words):
    response, body = viewer.fetch(target)
    assert response.status == 400 and words in body.decode()


@pytest.fixture
def large(rv):
    calls = [(1, b"f%d" % (i % 999), 10 * i, 5) for i in range(200_000)]
    return Viewer(rv, write_trace(rv.dir / "trace.fxt", {1: b"one"}, calls))


def test_a_request_may_follow_one_that_is_being_worked_on(large):
    request = f"GET {large.prefix}api/functions HTTP/1.1\r\nHost: localhost\r\n".encode()
    with socket.create_connection(large.address, timeout=60) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(10):
            client.sendall(request + b"\r\n")
            large.api("pick", row=0)  # By now the server has seen it.
        client.sendall(request + b"Connection: close\r\n\r\n")
        assert client.makefile("rb").read().count(b"HTTP/1.1 200") == 11


def test_stalled_and_vanishing_clients_block_nobody(large):
    viewer = large
    download = f"GET {viewer.prefix}trace.fxt HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
    clients = [socket.create_connection(viewer.address) for _ in range(30)]
    for client, data in zip(clients, [b"", b"GET /", download] * 10):
        client.sendall(data)  # And none of them ever reads.
    assert viewer.api("pick", row=0, to=5)["end_ns"] == 5
    for client in clients[:15]:
        client.close()
    assert sum(row["calls"] for row in viewer.api("functions")) == 200_000
    viewer.process.interrupt()
    for client in clients[15:]:
        client.close()


def test_serves_no_other_file(rv):
    (rv.dir / "secret").write_text("secret")
    ui = rv.dir / "ui"
    (ui / "v1").mkdir(parents=True)
    (ui / "index.html").write_text("perfetto")
    (ui / "v1" / "the engine.wasm").write_text("engine")
    (ui / "link").symlink_to(rv.dir / "secret")
    os.mkfifo(ui / "pipe")
    (rv.dir / "ui2").mkdir()
    (rv.dir / "ui2" / "secret").write_text("secret")
    write_requests(rv.dir / "trace.fxt")
    viewer = Viewer(rv, env={"MAGIC_TRACE_PERFETTO_DIR": "ui"})
    assert viewer.fetch("perfetto/")[1] == b"perfetto"
    response, body = viewer.fetch("perfetto/v1/the%20engine.wasm")
    assert (body, response.headers["Content-Type"]) == (b"engine", "application/wasm")
    for path in ("secret", "../secret", "perfetto/../secret", "perfetto/%2e%2e%2fsecret",
                 "perfetto/../ui2/secret", f"perfetto/{rv.dir}/secret", "perfetto/link",
                 "perfetto/pipe", "perfetto/v1", "perfetto/index.html%00"):
        assert viewer.fetch(path)[0].status == 404, path


def test_source_comes_only_from_allowed_folders(rv):
    trace = record_example(rv)
    elsewhere = rv.dir / "elsewhere"
    elsewhere.mkdir()

    def source(*words, cwd):
        viewer = Viewer(rv, trace, *words, cwd=cwd)
        return viewer.api("source", function=viewer.api("trace")["functions"].index("lookup"))

    assert any("lookup(" in line for line in source(cwd=rv.dir)["lines"])
    assert source(cwd=elsewhere) is None
    (elsewhere / "store.c").symlink_to(rv.dir / "store.c")
    assert source("--source-dir", ".", cwd=elsewhere) is None
    (elsewhere / "store.c").unlink()
    (elsewhere / "store.c").write_bytes(b"a\xff\r\n" * 999)  # A checkout in another place.
    assert set(source("--source-dir", ".", cwd=elsewhere)["lines"]) == {"a\\xff"}


def test_each_trigger_is_explained_as_its_own_call(rv):
    record_example(rv, "--trigger", "handle_request", "--slowest", 3)
    viewer = Viewer(rv)
    hits = viewer.api("trace")["notes"]["hits"]
    assert len(hits) == 3
    for number, hit in enumerate(hits):
        span = viewer.api("trigger", hit=number)
        explained = viewer.api("explain", row=span["row"], index=span["index"])
        assert (explained["chosen_by"], explained["start_ns"]) == ("trigger", span["start_ns"])
        assert span["start_ns"] < hit["time_ns"] + hit["duration_ns"] / 2 < span["end_ns"]


def test_a_replaced_file_does_not_change_what_is_served(rv, viewer):
    before = rv.report()["functions"]
    write_trace(rv.dir / "trace.fxt", {1: b"other"}, [(1, b"other", 0, 1)])
    (rv.dir / "served.fxt").write_bytes(viewer.fetch("trace.fxt")[1])
    assert viewer.api("trace")["calls"] == 23
    figures = [[row["name"], row["calls"], row["total_ns"]] for row in before]
    assert rv.perfetto("select name, count(*), sum(dur) from slice group by 1 order by 1",
                       "served.fxt") == sorted([str(cell) for cell in row] for row in figures)


def test_marks_are_a_few_for_each_pixel(rv):
    calls = [(1, b"tick", 10 * i, 5) for i in range(50_000)] + [(1, b"long", 600_000, 400_000)]
    viewer = Viewer(rv, write_trace(rv.dir / "trace.fxt", {1: b"one"}, calls))
    body = viewer.fetch("api/marks?rows=0&from=0&shift=10&pixels=1000")[1]
    marks = list(struct.iter_unpack("<ffIf", body[16:]))
    assert struct.unpack_from("<II", body) == (0, len(marks)) and len(marks) <= 500
    assert sum(mark[3] for mark in marks[:-1]) * 1024 == pytest.approx(250_000)
    assert marks[-1] == (600_000 / 1024, 1_000_000 / 1024, 1, -1)


def test_reads_standard_input(rv):
    write_requests(rv.dir / "trace.fxt")
    script = 'cat trace.fxt | "$0" view --no-open --port 0 -'
    shell = rv.start_command("sh", "-c", script, rv.binary)
    assert outline_at(shell.wait_stdout(r"^http://\S+").group())["calls"] == 23


def test_ports(rv, viewer):
    taken = viewer.address[1]
    assert f"port {taken} of 127.0.0.1 is in use" in rv("view", "--port", taken, status=1).stderr
    first, second = (rv.start("view", "--no-open") for _ in range(2))
    ports = {int(each.wait_stdout(r":(\d+)/")[1]) for each in (first, second)}
    assert len(ports) == 2 and all(8080 <= port < 8180 for port in ports)


def test_listens_where_told(rv, viewer):
    other = Viewer(rv, "--listen", "127.0.0.2")
    assert other.address[0] == "127.0.0.2" and other.api("trace")["calls"] == 23


@pytest.mark.parametrize("words, status, message", [
    (["missing.fxt"], 1, "missing.fxt"),
    (["junk"], 1, "junk"),
    (["--port", "65536"], 2, "65535"),
    (["--source-dir", "junk"], 1, "cannot use the folder junk"),
    (["--perfetto-dir", "."], 1, "has no index.html"),
])
def test_refusals_print_no_url(rv, words, status, message):
    write_requests(rv.dir / "trace.fxt")
    (rv.dir / "junk").write_bytes(b"\1\2\3" * 99)
    result = rv("view", "--no-open", "--port", 0, *words, status=status)
    assert message in result.stderr and not result.stdout


def without_display(rv):
    for name in "DISPLAY", "WAYLAND_DISPLAY", "BROWSER":
        rv.env.pop(name, None)


def test_opens_a_browser_only_on_a_display(rv):
    write_requests(rv.dir / "trace.fxt")
    opener, opened = rv.dir / "xdg-open", rv.dir / "opened"
    opener.write_text(f'#!/bin/sh\necho "$1" >> {opened}\n')
    opener.chmod(0o755)
    without_display(rv)
    rv.env["PATH"] = f"{rv.dir}:{rv.env['PATH']}"
    for words, env in ([], {}), (["--no-open"], {"DISPLAY": ":9"}), ([], {"DISPLAY": ":9"}):
        process = rv.start("view", "--port", 0, *words, env=env)
        url = process.wait_stdout(r"^http.*\n").group()
        process.interrupt()
    assert wait_for(lambda: opened.exists() and opened.read_text(), "the browser") == url


def test_run_serves_what_it_recorded(rv):
    without_display(rv)
    process = rv.start("run", "--serve", "--serve-port", 0, "--", "true")
    url = process.wait_stdout(r"^http://\S+").group()
    assert outline_at(url)["calls"] == rv.report()["calls"] > 0
    process.interrupt()


def test_attach_serves_what_it_recorded(rv):
    without_display(rv)
    program = start_puppet(rv)
    tracer = rv.attach(program.pid, "--serve", "--serve-port", 0)
    program.do("quick 6")
    tracer.signal(signal.SIGINT)
    url = tracer.wait_stdout(r"^http://\S+/$").group()
    assert program.tracer == 0
    assert outline_at(url)["calls"] == rv.report()["calls"] > 0
    tracer.interrupt()


def test_decode_serves_what_it_decoded(rv):
    without_display(rv)
    rv("run", "--working-directory", "raw", puppet(), input=script("quick 6"))
    process = rv.start("decode", "raw", "-o", "again.fxt", "--serve", "--serve-port", 0)
    url = process.wait_stdout(r"^http://\S+/$").group()
    assert outline_at(url)["calls"] == rv.report("again.fxt")["calls"] > 0
    process.interrupt()


def spans_of(viewer, track):
    """Those of its first row."""
    spans = [viewer.api("span", row=track["row"], index=0, step="none")]
    while span := viewer.api("span", row=track["row"], index=len(spans) - 1, step="next"):
        spans.append(span)
    return spans


@pytest.mark.alone
def test_a_sampled_bar_outlasts_preemption_but_not_sleep(rv):
    (rv.dir / "rivals.c").write_text("""
        #include <time.h>
        #include <unistd.h>
        static void spin(void) { for (clock_t end = clock() + 50000; clock() < end;)
                                     for (volatile int i = 0; i < 100000; i++); }
        int main(void) { fork(); spin(); usleep(50000); spin(); }""")
    rv.command(need_tool("cc"), "-O0", "-o", "rivals", "rivals.c")
    rv("run", "--source", "sample", "--", "./rivals",
       preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]))
    viewer = Viewer(rv)
    tracks = {(track["kind"], track["thread"]): track for track in viewer.api("trace")["tracks"]}
    thread = next(thread for kind, thread in tracks if kind == "samples")
    if ("states", thread) not in tracks:
        pytest.skip("thread states cannot be recorded here")
    bars = spans_of(viewer, tracks["samples", thread])
    spanned = [(state["tag"] & 0xff, state["end_ns"] - state["start_ns"])
               for state in spans_of(viewer, tracks["states", thread]) for bar in bars
               if bar["start_ns"] < state["start_ns"] and state["end_ns"] < bar["end_ns"]]
    waiting_for_a_cpu, sleeping = 2, 3
    assert any(state == waiting_for_a_cpu and ns > 500_000 for state, ns in spanned)
    assert not any(state == sleeping and ns > 25_000_000 for state, ns in spanned)
