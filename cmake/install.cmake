# `cmake --install` and `cpack -G DEB`. The man page, the shells' completion and the second half
# of docs/commands.md are all made from the commands' option tables.
include(GNUInstallDirs)
find_program(SCDOC scdoc REQUIRED)

add_executable(describe packaging/describe.c packaging/manual.c packaging/completion.c)
target_link_libraries(describe PRIVATE core)
set_target_properties(describe PROPERTIES RUNTIME_OUTPUT_DIRECTORY packaging)

set(page ${CMAKE_SOURCE_DIR}/docs/commands.md)
set(made ${CMAKE_BINARY_DIR}/packaging)
add_custom_command(OUTPUT ${made}/rearview.1 ${made}/commands.md ${made}/rearview.bash
		${made}/_rearview
	COMMAND describe scdoc ${page} > rearview.1.scd
	COMMAND ${SCDOC} < rearview.1.scd > rearview.1
	COMMAND describe markdown ${page} > commands.md
	COMMAND describe bash ${page} > rearview.bash
	COMMAND describe zsh ${page} > _rearview
	WORKING_DIRECTORY ${made} DEPENDS describe ${page})
add_custom_target(manual ALL DEPENDS ${made}/rearview.1)
add_custom_target(update-docs COMMAND ${CMAKE_COMMAND} -E copy ${made}/commands.md ${page})
add_dependencies(update-docs manual)

install(TARGETS rearview)
install(FILES include/rearview.h TYPE INCLUDE)
install(FILES ${made}/rearview.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${made}/rearview.bash RENAME rearview
	DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
# Debian's zsh looks in one folder under /usr, and in another under /usr/local.
install(CODE "
	set(folder site-functions)
	if(CMAKE_INSTALL_PREFIX MATCHES \"(^|/)usr$\")
		set(folder vendor-completions)
	endif()
	file(INSTALL \"${made}/_rearview\"
		DESTINATION \"\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_DATADIR}/zsh/\${folder}\")")
install(FILES README.md LICENSE packaging/NOTICES.md TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The rearview authors")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "fzf, libdebuginfod1, linux-perf")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
	"Traces every call of an unmodified Linux program, keeps the moments around
a crash or a slow request, and explains where the time went.")
include(CPack)
