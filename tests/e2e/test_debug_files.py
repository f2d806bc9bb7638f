"""Where names come from when a binary has none: debug files, debuginfod, the process itself."""
import contextlib
import functools
import http.server
import re
import threading

import pytest

from harness import compile_program, need_file, need_tool, wait_for
from puppetry import Puppet, puppet


def split_off_debug_file(rv, flags="-O2"):
    """Leaves ./sampled stripped, and returns its debug file and build id."""
    program = rv.copy(compile_program("sampled.c", flags=flags))
    rv.command(need_tool("objcopy"), "--only-keep-debug", "--compress-debug-sections", program,
               "sampled.dbg")
    rv.command(need_tool("strip"), program)
    build_id = re.search(r"Build ID: (\w+)", rv.command("readelf", "-n", program).stdout)
    return rv.dir / "sampled.dbg", build_id and build_id[1]


def move(path, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    path.rename(destination)


def stacks(rv, *options, **keywords):
    return rv("profile", "--format=folded", *options, "./sampled", "library", 40, **keywords).stdout


NAMED = "compare_slowly;burn;spin"


def test_stripped_functions_are_module_and_offset(rv):
    debug_file, _ = split_off_debug_file(rv)
    address = re.search(r"0*(\w+) t burn", rv.command("nm", debug_file).stdout)[1]
    assert re.search(rf";sampled\+0x{address} \d+$", stacks(rv), re.M)


@pytest.mark.parametrize("place", [".build-id/{head}/{tail}.debug", "sampled.debug", "sampled"])
def test_debug_dir(rv, place):
    debug_file, build_id = split_off_debug_file(rv)
    move(debug_file, rv.dir / "store" / place.format(head=build_id[:2], tail=build_id[2:]))
    assert NAMED in stacks(rv, "--debug-dir", "elsewhere", "--debug-dir", "store")


@pytest.mark.parametrize("folder", [".", ".debug"])
@pytest.mark.parametrize("flags", ["-O2", "-O2 -Wl,--build-id=none"])
def test_debug_link_and_a_file_of_another_build(rv, folder, flags):
    debug_file, _ = split_off_debug_file(rv, flags)
    rv.command("objcopy", "--add-gnu-debuglink=sampled.dbg", "sampled")
    move(debug_file, rv.dir / folder / "sampled.dbg")
    assert NAMED in stacks(rv)
    rv.copy(compile_program("sampled.c", flags=flags + " -O1"), f"{folder}/sampled.dbg")
    assert "burn" not in stacks(rv)


@contextlib.contextmanager
def debuginfod(rv, handler):
    """Runs a server, and gives the environment that leads to it."""
    need_file("/usr/lib/x86_64-linux-gnu/libdebuginfod.so.1", "libdebuginfod1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield {"DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
                   "DEBUGINFOD_CACHE_PATH": str(rv.dir / "cache"), "no_proxy": "127.0.0.1"}
        finally:
            server.shutdown()


def test_debuginfod(rv):
    debug_file, build_id = split_off_debug_file(rv)
    move(debug_file, rv.dir / "site" / "buildid" / build_id / "debuginfo")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=rv.dir / "site")
    with debuginfod(rv, handler) as env:
        assert NAMED in stacks(rv, env=env)


@pytest.fixture
def slow_dwarf(rv):
    """The DWARF of ./puppet names a shared part, about which the server keeps silent."""
    asked, may_answer = threading.Event(), threading.Event()
    shared_id = bytes(range(20))

    class Silent(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if shared_id.hex() in self.path:
                asked.set()
                may_answer.wait()
            self.send_error(404)

    (rv.dir / "link").write_bytes(b"shared.debug\0" + shared_id)
    rv.command(need_tool("objcopy"), "--add-section=.gnu_debugaltlink=link", puppet(), "puppet")
    with debuginfod(rv, Silent) as env:
        yield env, asked, may_answer
        may_answer.set()


@pytest.mark.parametrize("options", [[], ["--working-directory=raw"]], ids=["stream", "file"])
def test_full_execution_goes_on_while_dwarf_is_read(rv, slow_dwarf, options):
    env, asked, may_answer = slow_dwarf
    process = rv.start("run", "--full-execution", *options, "./puppet", env=env)
    wait_for(asked.is_set, "the request")
    Puppet(process).do("thread 1", "child 2", "quick 3")
    may_answer.set()
    process.send("exit 0\n")
    process.wait()
    [handle] = [row for row in rv.report()["functions"] if row["name"] == "handle"]
    assert handle["calls"] == 5 and handle["file"].endswith("puppet.c")


def test_full_execution_reads_no_dwarf_of_a_module_without_calls(rv, slow_dwarf):
    env, asked, may_answer = slow_dwarf
    may_answer.set()
    rv("run", "--full-execution", "--only=malloc", "./puppet", env=env, input="nap 100\n")
    assert [row["name"] for row in rv.report()["functions"]] == ["malloc"]
    assert not asked.is_set()


def test_file_without_section_headers_still_unwinds(rv):
    program = rv.copy(compile_program("sampled.c"))
    image = bytearray(program.read_bytes())
    image[0x28:0x30] = bytes(8)
    program.write_bytes(image)
    assert re.search(r"__libc_start_main;.*qsort.*;sampled\+0x\w+ \d+$", stacks(rv), re.M)


def test_replaced_library_is_read_from_the_process(rv_user):
    """An ordinary user cannot open a deleted file through /proc."""
    def plugin(name):
        flags = f"-O0 -shared -fPIC -Dplugin_entry={name}"
        return compile_program("sampled_plugin.c", flags=flags, name="plugin.so")

    library = rv_user.copy(plugin("plugin_entry"))
    program = rv_user.copy(compile_program("sampled.c"))
    script = f"{program} plugins 60000 {library} & " \
        "until grep -q plugin.so /proc/$!/maps; do sleep 0.01; done; echo $!; wait"
    pid = rv_user.start_command("sh", "-c", script).wait_stdout(r"\d+")[0]
    rv_user.copy(plugin("imposter"), "new.so").replace(library)
    found = rv_user("profile", "--format=folded", "-p", pid, "--duration=200ms").stdout
    assert re.search(r"main;in_plugins;plugin_entry;plugin\.so\+0x\w+ \d+$", found, re.M)
