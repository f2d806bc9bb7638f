# Scheduler archives are gzip, which libdeflate packs and unpacks several times as fast as zlib.
pkg_check_modules(DEFLATE REQUIRED IMPORTED_TARGET libdeflate)
target_link_libraries(core PUBLIC PkgConfig::DEFLATE)
