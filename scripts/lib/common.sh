# shellcheck shell=bash
# Every script begins with this. It moves to the top of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
# shellcheck source=scripts/lib/packages.sh
. scripts/lib/packages.sh

# configure FOLDER [OPTION...]
configure() {
	local folder=$1
	shift
	CMAKE_GENERATOR=Ninja cmake -S . -B "$folder" --log-level=WARNING "$@" >/dev/null
}

# The unit tests and the fuzzers share one build under ASan and UBSan. Unoptimised, it takes half
# as long to make; SANITIZED_LEVEL=1 pays for itself in long runs of the fuzzers.
build_sanitized() {
	install_build_packages
	install_sanitizer_packages
	CC=clang configure build/sanitized -DREARVIEW_SANITIZE=ON \
		-DCMAKE_C_FLAGS_RELWITHDEBINFO="-O${SANITIZED_LEVEL:-0} -gline-tables-only"
	cmake --build build/sanitized "$@"
	# GLib's own allocator would hide its blocks from ASan.
	export G_SLICE=always-malloc UBSAN_OPTIONS=print_stacktrace=1
}
