# The tests stand in for Intel PT hardware by single-stepping programs.
if(BUILD_TESTING)
	add_executable(pt-step tests/tools/pt_step.c)
	target_link_libraries(pt-step PRIVATE core)
	set_target_properties(pt-step PROPERTIES RUNTIME_OUTPUT_DIRECTORY tools)
endif()
