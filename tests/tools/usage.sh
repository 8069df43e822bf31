#!/bin/bash
# The command lines of the connection manager's tools.
# shellcheck source=tests/common/tap.sh
. "$TEST_SOURCE/tests/common/tap.sh"

helps() {
	run help "$TEST_BUILD/tools/$1" --help
	expect_output help "^Usage: $1 "
	expect_output help '^  -p [A-Z]+  '
	run short "$TEST_BUILD/tools/$1" -h
	cmp "$scratch/help.out" "$scratch/short.out"
	run version "$TEST_BUILD/tools/$1" --version
	expect_output version "^$1 \(Hawser\) [0-9]"
}

refusal() {
	start tool "$TEST_BUILD/tools/$2" "${@:3}"
	await tool 2
	[[ $(<"$scratch/tool.out") == "$2: $1; try --help" ]]
}

# refuses MESSAGE TOOL ARGUMENT...
refuses() {
	check "$2 says: $1" refusal "$@"
}

reports_a_full_disk() {
	run_failing tool sh -c "'$TEST_BUILD/tools/rping' --help >/dev/full"
	expect_output tool '^rping: cannot write the output$'
}

for tool in rping ucmatose udaddy mckey cmtime rdma_{,x}{server,client}; do
	check "$tool has help and a version" helps "$tool"
done
check "output that cannot be written is a failure" reports_a_full_disk

refuses "unknown option '-Z'" rping -vZ
refuses "unknown option '--count'" rping --count 3
refuses "-p needs a value" rping -s -p
refuses "unexpected argument '10.0.0.1'" rping -c 10.0.0.1
refuses "choose one of -s (server) and -c (client)" rping
refuses "choose one of -s (server) and -c (client)" rping -s -c
refuses "-c needs the server's address in -a" rping -c
refuses "-S takes a size from 23 to 65535, not '22'" rping -s -S 22
refuses "-S takes a size from 23 to 65535, not '64k'" rping -s -S 64k
refuses "-p takes a number from 0 to 65535, not '65536'" rdma_server -p 65536
refuses "-p takes a number from 0 to 65535, not '1?2'" rdma_client -p $'1\n2'
refuses "-C takes a number from 0 to 1000000, not '1O'" ucmatose -C 1O
refuses "-c takes a number from 1 to 1000000, not '-1'" ucmatose -c -1
refuses "-t takes a number from 0 to 255, not ''" ucmatose -t ''
refuses "-P takes tcp or ib, not 'udp'" ucmatose -P udp
refuses "-f takes name, ip, ipv6 or gid, not 'mac'" udaddy -f mac
refuses "-p takes a port space, 0x111 or 0x2, not '7174'" udaddy -p 7174
refuses "name the group with -m or -M" mckey -s
refuses "-M needs a local address in -b" mckey -M ff0e::1
refuses "-c takes r, rc, x or xrc, not 'u'" rdma_xclient -c u
refuses "-L needs the controller's address in -C" cmtime -L
refuses "-C needs the local address in -b or -B" cmtime -C 127.0.0.1
refuses "choose one of -b and -B" cmtime -b 127.0.0.1 -B lo
finish
