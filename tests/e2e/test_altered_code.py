"""Code in memory that is not what its file holds."""
from harness import compile_program, need_tool


def test_function_that_the_program_has_edited_keeps_its_edit_and_is_left_alone(rv):
    library = compile_program("edited_library.c", flags="-DLIBRARY -shared", name="libedited.so")
    symbols = {row[-1]: row[0] for row in map(str.split, rv.command(need_tool("nm"), library)
                                              .stdout.splitlines())}
    result = rv("run", "--only=main", "--only=edited", "--only=kept", "--",
                compile_program("edited_library.c"), library, symbols["edited"], symbols["kept"])
    assert result.stdout == "2 1\n"
    assert "libedited.so has code that is not what its file holds" in result.stderr
    assert "Traced 2 of 3 functions" in result.stderr
    trace = rv.trace()
    assert trace.parents("kept") == {"main": 1}
    assert not trace.parents("edited")
