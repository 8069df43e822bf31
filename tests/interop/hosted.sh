#!/bin/bash
# Debian's unmodified programs on our library.
# shellcheck source=tests/interop/exchanges.sh
. "$TEST_SOURCE/tests/interop/exchanges.sh"

# perftest PROGRAM: with -R it also exchanges its parameters through the connection manager.
perftest() {
	new_port
	serve hosted "$1" -R -F -p "$port" -s 4096 -n 20
	SERVER_TRACE=$scratch/server-trace.out with_pauses hosted \
		launch client hosted "$1" -R -F -p "$port" -s 4096 -n 20 "$address"
	conclude client server
	expect_output client '^ *4096 +20 +[0-9.]+'
}

# Its other verb, send, does not wait for the receives to be posted.
fio_writes() {
	local job=(--name=interop --ioengine=rdma --bs=16k --size=256k --iodepth=1 --thread)

	new_port
	serve hosted fio "${job[@]}" --port="$port" --rw=read
	launch client hosted fio "${job[@]}" --port="$port" --rw=write --hostname="$address" --verb=write
	conclude client server
	expect_output client 'WRITE: .* io=256KiB'
}

fi_pingpong_echoes() {
	local options=(-p verbs -e msg -I 10 -S 1024 -c)

	export FI_VERBS_IFACE=$TEST_NETDEV FI_PROVIDER=verbs
	new_port
	launch server hosted fi_pingpong "${options[@]}" -B "$port"
	wait_for server tcp_listens "$port"
	launch client hosted fi_pingpong "${options[@]}" -P "$port" "$address"
	conclude client server
	expect_output client '^1k +10 +=10 '
}

# One process listens, and connects to itself.
ucx_connects() {
	export UCX_SOCKADDR_TLS_PRIORITY=rdmacm UCX_TLS=rc_verbs,ud_verbs
	launch client hosted ucx_info -e -u t -P inter -A "$address"
	conclude client
	expect_output client 'lane\[0\]: cm rdmacm'
	expect_output client 'rc_verbs/'
}

# dtest exits with 0 whatever happens. Its ends first meet at a fixed TCP port.
dtest_passes() {
	local -x LD_PRELOAD="$TEST_BUILD/tests/interop/libno_unload.so ${LD_PRELOAD-}"
	export DAT_OVERRIDE=$scratch/dat.conf
	echo "cm u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"$TEST_NETDEV 0\" \"\"" >"$DAT_OVERRIDE"
	launch server hosted dtest -P cm -b 4096 -s
	wait_for server tcp_listens 15828
	launch client hosted dtest -P cm -b 4096 -h "$address"
	conclude client server
	expect_output client PASSED
	expect_output server PASSED
}

check "rping serves upstream's library" rping_exchange hosted "Debian's"
check "rping calls upstream's library" rping_exchange "Debian's" hosted
[[ ! $TEST_ADDRESS6 ]] || check "rping over IPv6" over_ipv6 rping_exchange hosted hosted
check "ucmatose, migrating" ucmatose_exchange hosted hosted -m
check "rdma_server and rdma_client" rdma_server_exchange hosted hosted
check "rdma_xserver and rdma_xclient" rdma_xserver_exchange hosted hosted
check "cmtime" cmtime_exchange hosted hosted
check "perftest's ib_write_bw" perftest ib_write_bw
check "perftest's ib_read_lat" perftest ib_read_lat
check "fio's rdma engine" fio_writes
check "fi_pingpong on verbs" fi_pingpong_echoes
if has_datagrams; then
	check "rping with its own QP" rping_exchange hosted hosted -q
	check "udaddy" udaddy_exchange hosted hosted
	check "mckey" mckey_exchange hosted hosted
	check "UCX connects through rdmacm" ucx_connects
	check "uDAPL's dtest" dtest_passes
fi
finish
