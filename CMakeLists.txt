cmake_minimum_required(VERSION 3.22)
project(rearview VERSION 0.1.0 LANGUAGES C
	DESCRIPTION "Shows what a program was doing just before that happened")

if(NOT CMAKE_BUILD_TYPE)
	set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
option(REARVIEW_WERROR "Treat compiler warnings as errors" OFF)
option(BUILD_TESTING "Build the tests and their tools" ON)

add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wshadow -Wmissing-prototypes -Wformat=2
	-Wno-format-nonliteral $<$<BOOL:${REARVIEW_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(DEPS REQUIRED IMPORTED_TARGET glib-2.0 libelf libdw libarchive zlib libzstd
	libdeflate jansson libevent)
find_library(ZYDIS_LIBRARY Zydis REQUIRED)
find_library(IPT_LIBRARY ipt REQUIRED)
find_library(IBERTY_LIBRARY iberty REQUIRED)

# Everything but main(), so that tests can link it.
file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS src/*.c)
list(FILTER SOURCES EXCLUDE REGEX "/src/cli/main\\.c$")
add_library(core STATIC ${SOURCES})
target_include_directories(core PUBLIC src ${CMAKE_BINARY_DIR}/generated)
target_compile_definitions(core PUBLIC REARVIEW_VERSION="${PROJECT_VERSION}")
target_link_libraries(core PUBLIC PkgConfig::DEPS ${ZYDIS_LIBRARY} ${IPT_LIBRARY}
	${IBERTY_LIBRARY} Threads::Threads m)

add_executable(rearview src/cli/main.c)
target_link_libraries(rearview PRIVATE core)

file(GLOB PARTS CONFIGURE_DEPENDS cmake/*.cmake)
foreach(part ${PARTS})
	include(${part})
endforeach()

# Without this, a prefetch for writing is compiled as one for reading. Older CPUs ignore it.
set_source_files_properties(src/calls/live/scribe.c src/calls/replay/plain.c
	src/formats/call_log.c src/formats/fxt_own.c src/formats/fxt_writer.c
	PROPERTIES COMPILE_OPTIONS -mprfchw)
