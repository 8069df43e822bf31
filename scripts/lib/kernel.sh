# shellcheck shell=bash
# Fetches the guest's kernel into the user's cache. The packages are unpacked and never installed,
# which would change how the machine boots.

kernel_series=6.12
# The number changes with the folder's layout, since checkouts of any age share the cache.
kernel_cache=${XDG_CACHE_HOME:-$HOME/.cache}/hawser/kernel-$kernel_series-1
boot_modules=(virtio_pci virtio_console 9pnet_virtio 9p overlay
	crc32_generic crc32c_generic dummy rdma_ucm rdma_rxe siw)

# dependencies PACKAGE PREFIX: what PACKAGE depends on, among the names that begin with PREFIX.
dependencies() {
	LC_ALL=C apt-cache depends "$1" 2>/dev/null | sed -n "s/^ *Depends: \($2.*\)/\1/p"
}

download_kernel() {
	local image headers tools

	image=$(dependencies "linux-image-$kernel_series-amd64" linux-image-)
	[[ $image ]] || return 1
	headers=${image/image/headers}
	mapfile -t tools < <(dependencies "$headers" 'linux-\(headers\|kbuild\)')
	apt-get -qq -o APT::Sandbox::User="$(id -un)" download \
		"$image" "$headers" "${tools[@]}" "linux-source-$kernel_series"
}

# Debian leaves the software iWARP driver out of its kernels.
build_siw() {
	local release=$1 headers=$PWD/tree/usr/src/linux-headers-$1

	mkdir siw
	xz -T0 -dc "tree/usr/src/linux-source-$kernel_series.tar.xz" |
		tar -x -C siw --strip-components=5 "linux-source-$kernel_series/drivers/infiniband/sw/siw"
	make -s -j"$(nproc)" -C "${headers%-amd64}-common" O="$headers" M="$PWD/siw" \
		CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= modules
	strip --strip-debug -o "new/lib/modules/$release/kernel/siw.ko" siw/siw.ko
}

# An emulated processor takes seconds to unpack a kernel, so QEMU is given the ELF file inside.
# The offsets are those of the x86 boot protocol; the payload's last four bytes are its size.
unpack_image() {
	local sectors offset length

	sectors=$(od -An -tu1 -j $((0x1f1)) -N1 "$1")
	read -r offset length < <(od -An -tu4 -j $((0x248)) -N8 "$1")
	dd if="$1" bs=1M iflag=skip_bytes,count_bytes status=none \
		skip=$(((sectors + 1) * 512 + offset)) count=$((length - 4)) | zstd -dc >new/vmlinux
}

# Collects the modules of every boot, numbered in loading order. Unpacked, and without type
# information and signatures to verify, they load several times faster.
collect_modules() {
	local release=$1 module name count=100

	mkdir -p initramfs/modules
	while read -r module; do
		name=${module##*/}
		name=initramfs/modules/$((count++))-${name%.xz}
		xz -dcf "$module" >"$name"
		objcopy --remove-section=.BTF "$name"
	done < <(modprobe -C /dev/null -d new -S "$release" --show-depends -a "${boot_modules[@]}" |
		awk '$1 == "insmod" && !seen[$2]++ { print "new/" substr($2, index($2, "lib/modules/")) }')
	install -D /bin/busybox initramfs/bin/busybox
	(cd initramfs && find . | cpio --quiet -o -H newc -R 0:0) >new/initramfs
}

# Fills $kernel_cache unless it is there. The folder appears whole or not at all.
fetch_kernel() (
	local package release

	[[ ! -d $kernel_cache ]] || return 0
	mkdir -p "${kernel_cache%/*}"
	exec 9>"$kernel_cache.lock"
	flock 9
	[[ ! -d $kernel_cache ]] || return 0

	say "fetching Linux $kernel_series into $kernel_cache (once, about 300 MB)"
	rm -rf "$kernel_cache.part"
	mkdir -p "$kernel_cache.part/new/lib"
	trap 'rm -rf "$kernel_cache.part"' EXIT
	cd "$kernel_cache.part" || exit
	download_kernel || { apt_as_root update && download_kernel; } ||
		die "cannot download linux-image-$kernel_series-amd64, which is in Debian 12's security updates"
	for package in *.deb; do
		dpkg-deb -x "$package" tree
	done
	release=$(basename tree/boot/vmlinuz-*)
	release=${release#vmlinuz-}
	mv "$(dirname "$(find tree -type d -path "*/modules/$release")")" new/lib/
	build_siw "$release"
	depmod -b new "$release"
	unpack_image "tree/boot/vmlinuz-$release"
	collect_modules "$release"
	mv new "$kernel_cache"
) >&2
