# With REARVIEW_SANITIZE and Clang, everything is built under ASan and UBSan, and each
# tests/fuzz/fuzz_*.c becomes a libFuzzer program. Otherwise those files are only compiled.
option(REARVIEW_SANITIZE "Build with ASan and UBSan, and build the fuzzers (needs Clang)" OFF)

if(REARVIEW_SANITIZE)
	set(sanitizers -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
	target_compile_options(core PUBLIC ${sanitizers} -fno-omit-frame-pointer)
	target_link_options(core PUBLIC ${sanitizers})
	# It reads its own debug information, of which line tables alone are too little.
	set_source_files_properties(tests/unit/test_module.c PROPERTIES COMPILE_OPTIONS -g)
endif()

if(BUILD_TESTING)
	file(GLOB FUZZERS CONFIGURE_DEPENDS tests/fuzz/fuzz_*.c)
	add_library(fuzz_helpers STATIC EXCLUDE_FROM_ALL tests/fuzz/fuzz.c)
	target_link_libraries(fuzz_helpers PUBLIC core)
	foreach(path ${FUZZERS})
		get_filename_component(name ${path} NAME_WE)
		if(REARVIEW_SANITIZE)
			add_executable(${name} ${path})
			target_link_options(${name} PRIVATE -fsanitize=fuzzer)
			set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY fuzz)
		else()
			add_library(${name} OBJECT EXCLUDE_FROM_ALL ${path})
		endif()
		target_link_libraries(${name} PRIVATE fuzz_helpers)
	endforeach()
endif()
