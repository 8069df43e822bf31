# shellcheck shell=bash
# What the scripts in this folder share. They run Hawser as users do: installed, and through
# `hawser run`.
# shellcheck source=tests/common/tap.sh
. "$TEST_SOURCE/tests/common/tap.sh"

unset LD_PRELOAD

# install_in FOLDER: installs there, for anybody to use, and sets $hawser and $soft_library.
install_in() {
	chmod a+x "$tap_folder"
	(umask 022 && meson install -C "$TEST_BUILD" --no-rebuild --quiet --destdir "$1") || exit
	hawser=$(find "$1" -type f -name hawser -perm -u+x)
	soft_library=$(find "$1" -name libsoftrdma.so)
	export hawser soft_library
}
