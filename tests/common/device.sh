#!/bin/bash
# The device is as the environment describes it: Debian's rping, on Debian's library, works there.
# shellcheck source=tests/common/tap.sh
. "$TEST_SOURCE/tests/common/tap.sh"

pings() {
	new_port
	start server /usr/bin/rping -s -a "$1" -p "$port"
	wait_for server rdma_listens "$port"
	run client /usr/bin/rping -c -a "$1" -p "$port" -C 1 -v
	expect_output client 'ping data: rdma-ping-0'
}

check "the device serves its IPv4 address" pings "$TEST_ADDRESS"
[[ ! $TEST_ADDRESS6 ]] || check "the device serves its IPv6 address" pings "$TEST_ADDRESS6"
finish
