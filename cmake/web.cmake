# Bundles web/ with esbuild and embeds the page: web/index.html becomes `web_index_html`.
find_program(ESBUILD esbuild REQUIRED)
file(GLOB_RECURSE WEB_SOURCES CONFIGURE_DEPENDS web/src/*.ts web/src/*.css)
set(web ${CMAKE_SOURCE_DIR}/web)
set(bundle ${CMAKE_BINARY_DIR}/generated/web)

add_custom_command(OUTPUT ${bundle}/app.js ${bundle}/app.css
	COMMAND ${ESBUILD} src/app.ts src/app.css --bundle --minify-whitespace --minify-syntax
		--target=es2020 --log-level=warning --outdir=${bundle}
	WORKING_DIRECTORY ${web}
	DEPENDS ${WEB_SOURCES} ${web}/tsconfig.json
	COMMENT "Bundling the viewer's page")

set(WEB_FILES ${web}/index.html ${web}/icon.svg ${bundle}/app.js ${bundle}/app.css)
add_custom_command(OUTPUT ${bundle}/files.c
	COMMAND ${CMAKE_COMMAND} "-DFILES=${WEB_FILES}" -DOUTPUT=${bundle}/files.c
		-P ${CMAKE_SOURCE_DIR}/cmake/scripts/embed.cmake
	DEPENDS ${WEB_FILES} ${CMAKE_SOURCE_DIR}/cmake/scripts/embed.cmake
	COMMENT "Embedding the viewer's page"
	VERBATIM)
target_sources(core PRIVATE ${bundle}/files.c)
