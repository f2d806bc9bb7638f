"""Stops, attaches and wild writes that come at the worst moment harm neither program nor keeper."""
import pytest

from harness import compile_program


@pytest.mark.parametrize("scenario", [
    "reader_leaves", "handler_outlasts_wait", "stop_outlasts_wait",
])
def test_interrupted_system_call(rv, scenario):
    program = compile_program("breakers/interrupted.c")
    assert rv.command(program, scenario).stdout == "done\n"
    assert rv("run", "--", program, scenario).stdout == "done\n"


@pytest.mark.parametrize("options", [[], ["--full-execution"], ["--trigger", "main>1s"]],
                         ids=["ring", "lossless", "watching"])
def test_wild_write_over_a_rings_positions(rv, options):
    result = rv("run", "--snapshot-size=64k", *options, "--",
                compile_program("breakers/intruders.c"), "scribbles_on_ring", status=7)
    assert "the program may have written to its rings" in result.stderr
