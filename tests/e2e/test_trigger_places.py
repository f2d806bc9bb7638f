"""Where triggers lie in optimised code, and what rearview says when that is not where it seems."""
import pytest
from harness import compile_program
from harness.programs import SOURCES
from puppetry import hits, source_option


@pytest.fixture(params=["calls", "sample"])
def source(request, rv):
    return source_option(rv, request.param)


def line_of(comment):
    lines = (SOURCES / "lines.c").read_text().splitlines()
    return 1 + next(i for i, line in enumerate(lines) if line.endswith(f"// {comment}"))


def run_to_line(rv, comment, *options, flags="-O2", status=0):
    return rv("run", "--trigger", f"line:lines.c:{line_of(comment)}", "--multi-snapshot", *options,
              compile_program("lines.c", flags=flags), status=status).stderr


def test_a_line_without_a_statement_fires_by_its_own_code(rv, source):
    assert "instead" not in run_to_line(rv, "negative", source)
    assert [hit["arg1"] & 0xffffffff for hit in hits(rv)] == [0xffffffff]


def test_the_last_line_stays_in_its_function(rv):
    assert "watching check+0x" in run_to_line(rv, "zero")


def test_the_line_that_stands_in_is_named(rv, source):
    messages = run_to_line(rv, "before the rare", source)
    assert messages.count(f"so line {line_of('rare')} is watched instead") == 1
    assert len(hits(rv)) == 1


@pytest.mark.parametrize("comment, flags", [
    ("between functions", "-O0"), ("between functions", "-O2"), ("dropped", "-O2"),
])
def test_no_line_of_another_function_stands_in(rv, comment, flags):
    assert "there is no code at" in run_to_line(rv, comment, flags=flags, status=125)


def test_inlined_calls_are_warned_of(rv, source):
    messages = rv("run", source, "--trigger", "both", "--trigger", "holder",
                  compile_program("inlined.c")).stderr
    assert "warning: 'both' is also inlined, as in holder, and" in messages
    assert "'holder' is also" not in messages
