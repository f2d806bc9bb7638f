"""Both ways to install give a rearview that works outside the checkout, with its documents."""
import re

import pytest

from harness import BINARY, ROOT, compile_program, need_file, need_tool

BUILD = BINARY.parent


def made(name):
    return need_file(BUILD / "packaging" / name, "a whole build")


def help_options(rv):
    """Each command's long options, as --help lists them."""
    listing = rv("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return {name: set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", rv(name, "--help").stdout, re.M))
            for name in re.findall(r"^  (\w+)", listing, re.M)}


def assert_is_complete(rv, prefix, zsh_folder):
    for name in ["include/rearview.h", "share/man/man1/rearview.1", "share/doc/rearview/LICENSE",
                 "share/doc/rearview/NOTICES.md", "share/doc/rearview/docs/commands.md",
                 "share/bash-completion/completions/rearview", f"share/zsh/{zsh_folder}/_rearview"]:
        assert (prefix / name).stat().st_size > 0
    rv.binary = prefix / "bin" / "rearview"
    rv("run", "--", compile_program("crowds.c"), "recursion", 5)
    assert rv.trace().counts()["descend"] == 5


def test_cmake_install(rv):
    made("rearview.1")
    rv.command("cmake", "--install", BUILD, "--prefix", rv.dir / "local")
    assert_is_complete(rv, rv.dir / "local", "site-functions")


def test_debian_package(rv):
    made("rearview.1")
    need_tool("dpkg-shlibdeps"), need_tool("file")
    rv.command("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "DEB", "-B", rv.dir)
    [package] = rv.dir.glob("rearview_*_amd64.deb")
    assert "libglib2.0" in rv.command("dpkg-deb", "--field", package, "Depends").stdout
    rv.command("dpkg-deb", "--extract", package, "root")
    assert_is_complete(rv, rv.dir / "root" / "usr", "vendor-completions")


def test_command_reference_is_current():
    assert (ROOT / "docs" / "commands.md").read_text() == made("commands.md").read_text(), \
        "run: cmake --build build --target update-docs"


def test_man_page_has_every_option(rv):
    result = rv.command(need_tool("man"), "--warnings", "--local-file", made("rearview.1"),
                        env={"MANWIDTH": "2000", "LC_ALL": "C"})
    assert result.stderr == ""
    assert "handle_request>" in result.stdout and "magic_trace_stop_indicator" in result.stdout
    for command, options in help_options(rv).items():
        section = re.search(rf"^   {command}\n(.*?)^ {{0,3}}\S", result.stdout, re.M | re.S)[1]
        assert options - {"--help", "--quiet"} <= set(re.findall(r"--[\w-]+", section))


def bash_completions(rv, *words):
    script = '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); ' \
        '_rearview "$1" "${@: -1}" "${@: -2:1}"; printf "%s\\n" "${COMPREPLY[@]}"'
    result = rv.command("bash", "-c", script, made("rearview.bash"), "rearview", *words)
    return set(result.stdout.splitlines())


def test_bash_completes_every_option(rv):
    for command, options in help_options(rv).items():
        assert command in bash_completions(rv, "")
        assert bash_completions(rv, command, "--") == options


@pytest.mark.parametrize("words, expected", [
    (["ex"], {"explain", "export"}),
    (["run", "--source", "s"], {"sample"}),
    (["run", "--working-directory", "a"], {"a folder"}),
    (["report", "a"], {"a folder", "a trace.fxt"}),
])
def test_bash_completes_values(rv, words, expected):
    (rv.dir / "a folder").mkdir()
    (rv.dir / "a trace.fxt").touch()
    assert bash_completions(rv, *words) == expected


@pytest.mark.parametrize("typed, completed", [
    ("att", "attach"), ("run --full-e", "run --full-execution"),
    ("run --source sa", "run --source sample"), ("report a-tr", "report a-trace.fxt"),
])
def test_zsh_completes(rv, typed, completed):
    (rv.dir / "a-trace.fxt").touch()
    (rv.dir / ".zshrc").write_text(f"""
        fpath=({made("_rearview").parent} $fpath); autoload compinit; compinit -uD
        rearview() {{ print -r -- "$*" > line; exit }}""")
    script = 'zmodload zsh/zpty; zpty shell zsh -di; zpty -w shell "$0"; zpty -r shell > /dev/null'
    rv.command(need_tool("zsh"), "-fc", script, f"rearview {typed}\t", env={"ZDOTDIR": str(rv.dir)})
    assert (rv.dir / "line").read_text() == completed + "\n"
