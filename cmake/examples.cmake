# An ordinary optimised program: nothing in it knows of rearview.
add_executable(kvserver examples/kvserver/server.c examples/kvserver/store.c)
target_link_libraries(kvserver PRIVATE Threads::Threads)
# Inlining would fold so small a program into a few functions.
target_compile_options(kvserver PRIVATE -fno-inline)
set_target_properties(kvserver PROPERTIES RUNTIME_OUTPUT_DIRECTORY examples)
