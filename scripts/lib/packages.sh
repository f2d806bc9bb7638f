# shellcheck shell=bash
# The packages of Debian and Ubuntu that the scripts need, and how they get them.
# In a list, PACKAGE:COMMAND is not needed where COMMAND has come from somewhere else.

missing_packages() {
	local entry
	for entry; do
		[[ $entry == *:* ]] && command -v "${entry#*:}" >/dev/null && continue
		[[ $(dpkg-query -Wf '${db:Status-Status}' "${entry%:*}" 2>/dev/null) == installed ]] ||
			echo "${entry%:*}"
	done
}

# SYSTEMD_OFFLINE keeps a package from starting a service.
apt_get() {
	local sudo=()
	((EUID == 0)) || sudo=(sudo)
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 \
		apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >/dev/null
}

refresh_package_lists() {
	[[ ${lists_are_fresh-} ]] || apt_get update || echo "Going on with the old package lists." >&2
	lists_are_fresh=yes
}

is_available() {
	[[ $(LC_ALL=C apt-cache policy "$1") =~ Candidate:\ [0-9] ]]
}

# install_packages required|optional ENTRY...
install_packages() {
	local need=$1 package missing chosen=()
	shift
	if ! command -v apt-get >/dev/null; then
		echo "This is not Debian or Ubuntu; install the equivalents of: ${*%:*}" >&2
		return
	fi
	mapfile -t missing < <(missing_packages "$@")
	((${#missing[@]})) || return 0
	refresh_package_lists
	for package in "${missing[@]}"; do
		if [[ $need == required ]] || is_available "$package"; then
			chosen+=("$package")
		else
			echo "There is no package $package here; what needs it will be skipped." >&2
		fi
	done
	((${#chosen[@]})) || return 0
	echo "Installing ${chosen[*]}" >&2
	apt_get install -y --no-install-recommends "${chosen[@]}" || [[ $need == optional ]] || {
		echo "Could not install these. As root, run: apt-get install ${chosen[*]}" >&2
		return 1
	}
}

install_build_packages() {
	install_packages required gcc libc6-dev cmake:cmake ninja-build:ninja pkgconf:pkg-config \
		libglib2.0-dev libelf-dev libdw-dev libzydis-dev libipt-dev libarchive-dev zlib1g-dev \
		libzstd-dev libiberty-dev libjansson-dev libevent-dev libdebuginfod-dev libdeflate-dev \
		esbuild:esbuild scdoc:scdoc
}

install_unit_test_packages() {
	install_packages required libcmocka-dev libtraceevent-dev
}

install_sanitizer_packages() {
	install_packages required clang:clang libclang-rt-dev llvm:llvm-symbolizer
	install_unit_test_packages
}

# The tools that check the viewer's page need a newer Node than some releases have.
install_web_tools() {
	if ! command -v npm >/dev/null || (($(node -p 'parseInt(process.versions.node)') < 20)); then
		echo "There is no Node 20 with npm; the checks in a browser will be skipped." >&2
	elif [[ web/package-lock.json -nt web/node_modules/.package-lock.json ]]; then
		(cd web && npm ci --silent --ignore-scripts --no-audit --no-fund) ||
			echo "npm ci failed in web/; the checks in a browser will be skipped." >&2
	fi
}

install_lint_packages() {
	install_packages required git:git clang-format:clang-format clang-tidy:clang-tidy flake8 mypy \
		shellcheck:shellcheck node-typescript:tsc libsqlite3-dev g++
	install_unit_test_packages
	install_web_tools
}

# The packages of redis and nginx would set up a system service, and the tests want only the
# programs. These go to build/tools, where the tests look too.
unpack_servers() {
	mkdir -p build/tools
	if ! command -v redis-server >/dev/null && [[ -x /usr/bin/redis-check-rdb ]]; then
		ln -sf /usr/bin/redis-check-rdb build/tools/redis-server
	fi
	if [[ ! -x /usr/sbin/nginx && ! -x build/tools/nginx ]] && command -v apt-get >/dev/null; then
		refresh_package_lists
		(cd build/tools && apt-get -qq download nginx 2>/dev/null &&
			dpkg-deb --fsys-tarfile nginx_*.deb | tar -x --strip-components=3 ./usr/sbin/nginx &&
			rm nginx_*.deb) || echo "Could not get nginx; what needs it will be skipped." >&2
	fi
}

install_test_packages() {
	install_unit_test_packages
	install_packages required python3-pytest python3-pytest-xdist g++ time
	local python
	python=$(/usr/bin/python3 -c 'import sys; print("python%d.%d" % sys.version_info[:2])')
	install_packages optional clang:clang libclang-rt-dev lld:ld.lld rustc:rustc cargo:cargo \
		golang-go:go nodejs:node git:git valgrind:valgrind linux-perf:perf trace-cmd:trace-cmd \
		uftrace:uftrace strace:strace gdb:gdb fzf:fzf zstd:zstd redis-tools:redis-benchmark \
		wrk:wrk libsqlite3-dev "lib$python-testsuite" "lib$python-dev" \
		dpkg-dev:dpkg-shlibdeps file:file man-db:man zsh:zsh
	unpack_servers
	install_web_tools
	[[ ! -d web/node_modules ]] || install_packages optional chromium:chromium
}
