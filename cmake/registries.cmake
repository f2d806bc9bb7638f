# Commands, readers, writers and sources register by their file name: src/cli/run_command.c
# defines `run_command`, which generated/commands.inc then lists as ENTRY(run_command).
foreach(kind command reader writer source)
	set(entries "")
	foreach(path ${SOURCES})
		if(path MATCHES "/([a-z0-9_]+_${kind})\\.c$")
			string(APPEND entries "ENTRY(${CMAKE_MATCH_1})\n")
		endif()
	endforeach()
	file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/generated/${kind}s.inc CONTENT "${entries}")
endforeach()
