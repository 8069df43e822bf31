# shellcheck shell=bash
# What the scripts share: the checkout's root, messages, packages and builds.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)

say() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
	say "$@"
	exit "${failure_status:-1}"
}

# Prints the comment at the head of the running script.
show_help() {
	sed -n '2,/^[^#]/s/^# \?//p' "$0"
}

# need_number OPTION VALUE
need_number() {
	[[ $2 =~ ^[1-9][0-9]{0,6}$ ]] || die "$1 takes a positive whole number, not '$2'"
}

apt_as_root() {
	local sudo=()

	((EUID == 0)) || sudo=(sudo)
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq -y -o DPkg::Lock::Timeout=300 "$@" </dev/null >&2
}

# install_packages PURPOSE...: installs what packages.txt lists for them and the machine lacks.
install_packages() {
	local purpose packages package installed missing=() inert helper status=0

	# shellcheck disable=SC2016 # the fields are dpkg's
	installed=$'\n'$(dpkg-query -W -f '${db:Status-Status} ${Package}\n')$'\n' ||
		die "this needs Debian 12; scripts/packages.txt lists what it uses"
	while read -r purpose packages; do
		[[ " $* " == *" $purpose "* ]] || continue
		for package in $packages; do
			[[ $installed == *$'\n'"installed $package"$'\n'* ]] || missing+=("$package")
		done
	done <"$root/scripts/packages.txt"
	((${#missing[@]})) || return 0

	say "installing ${missing[*]}"
	# Packages start and enable their daemons through these four commands. Shadowing them for one
	# run of dpkg, unlike a policy-rc.d, leaves nothing behind if we are interrupted.
	inert=$(mktemp -d)
	for helper in invoke-rc.d update-rc.d deb-systemd-invoke deb-systemd-helper; do
		ln -s /bin/true "$inert/$helper"
	done
	apt_as_root update &&
		apt_as_root -o "DPkg::Path=$inert:/usr/sbin:/usr/bin:/sbin:/bin" \
			install --no-install-recommends "${missing[@]}" || status=$?
	rm -r "$inert"
	((status == 0)) || die "cannot install ${missing[*]}"
}

# build_directory plain|asan|tsan|coverage
build_directory() {
	if [[ $1 == plain ]]; then echo "$root/build"; else echo "$root/build-$1"; fi
}

# configure KIND: prepares that build's directory, with warnings as errors.
configure() {
	local directory options=(-Dwerror=true -Dauto_features=enabled) output

	directory=$(build_directory "$1")
	case $1 in
	asan) options+=("-Db_sanitize=address,undefined" -Doptimization=1 -Db_lundef=false) ;;
	tsan) options+=(-Db_sanitize=thread -Doptimization=1 -Db_lundef=false) ;;
	coverage) options+=(-Db_coverage=true -Doptimization=0 -Dc_args=-fprofile-update=atomic) ;;
	esac
	if [[ -e $directory/build.ninja ]]; then
		! grep -qs -e ' -Werror ' "$directory/compile_commands.json" || return 0
		options+=(--reconfigure)
	fi
	output=$(meson setup "${options[@]}" "$directory" "$root" 2>&1) || die "$output"
}

# build KIND [TARGET...]
build() {
	local output

	configure "$1"
	output=$(ninja --quiet -C "$(build_directory "$1")" "${@:2}" 2>&1) ||
		die "the $1 build failed:"$'\n'"$output"
}
