# shellcheck shell=bash
# One successful run of each classic tool. Every function takes the server's origin and the
# client's (see peers.sh), then any options for both ends. $address overrides the device's.
# shellcheck source=tests/interop/peers.sh
. "$TEST_SOURCE/tests/interop/peers.sh"

address=$TEST_ADDRESS

over_ipv6() {
	address=$TEST_ADDRESS6
	"$@"
}

# with_pauses ORIGIN COMMAND...: see pauses.c.
with_pauses() {
	[[ $1 == ours ]] || local -x LD_PRELOAD="$TEST_BUILD/tests/interop/libpauses.so ${LD_PRELOAD-}"
	"${@:2}"
}

# expect_totals NAME SENT RECEIVED: upstream's tools give no totals.
expect_totals() {
	[[ ${origins[$1]} != ours ]] || expect_output "$1" "^test complete: $2 messages sent, $3 received"
}

rping_exchange() {
	local text='rdma-ping-2: CDEFGHIJKLMNOPQRSTUVWXYZ\[\\\]\^_`abcdefghijklmnopqrst'

	new_port
	serve "$1" rping -s -a "$address" -p "$port" -v "${@:3}"
	launch client "$2" rping -c -a "$address" -p "$port" -C 3 -Vv "${@:3}"
	conclude client server
	expect_output client "^ping data: $text"
	expect_output server "^server ping data: $text"
}

ucmatose_exchange() {
	new_port
	with_pauses "$1" serve "$1" ucmatose -b "$address" -p "$port" -c 3 -C 20 -S 5000 "${@:3}"
	launch client "$2" ucmatose -s "$address" -p "$port" -c 3 -C 20 -S 5000 "${@:3}"
	conclude client server
	expect_totals client 60 60
	expect_totals server 60 60
}

udaddy_exchange() {
	port=7174
	serve "$1" udaddy -b "$address" -c 2 -C 8 -S 500 "${@:3}"
	launch client "$2" udaddy -s "$address" -c 2 -C 8 -S 500 "${@:3}"
	conclude client server
	expect_totals client 16 16
	expect_totals server 16 16
}

is_member() {
	[[ $(ip -4 maddress show dev "$TEST_NETDEV") == *" $1"* ]]
}

# The receiver stands for the server; the options are the sender's.
mckey_exchange() {
	local group=239.$((SRANDOM % 128)).$((SRANDOM % 256)).$((100 + SRANDOM % 100))

	launch server "$1" mckey -m "$group" -b "$address" -C 8
	if [[ $1 == ours ]]; then
		wait_for server has_output server "^listening on $group"
	else
		wait_for server is_member "$group"
	fi
	with_pauses "$2" launch client "$2" mckey -m "$group" -b "$address" -C 8 -s "${@:3}"
	conclude server
	if [[ $2 != ours ]]; then
		wait_for client grep -q '^State:.T' "/proc/${pids[client]}/status"
		kill -CONT "${pids[client]}"
	fi
	conclude client
	expect_totals client 8 0
	expect_totals server 0 8
}

rdma_server_exchange() {
	new_port
	serve "$1" rdma_server -s "$address" -p "$port"
	launch client "$2" rdma_client -s "$address" -p "$port"
	conclude client server
}

rdma_xserver_exchange() {
	new_port
	serve "$1" rdma_xserver -p "$port" "${@:3}"
	launch client "$2" rdma_xclient -s "$address" -p "$port" "${@:3}"
	conclude client server
}

# expect_times NAME STEP: a row of seven figures, whose percentiles are positive and in order.
expect_times() {
	awk -v step="$2" '$1 == step && NF == 8 && $5 > 0 && $4 <= $5 && $5 <= $6 && $6 <= $7 && $7 <= $8 {
		found = 1 } END { exit !found }' "$scratch/$1.out" || fail "$1 gave no times for $2"
}

# The form of Debian's version, whose server never ends.
cmtime_exchange() {
	new_port
	serve "$1" cmtime -b "$address" -p "$port"
	launch client "$2" cmtime -s "$address" -p "$port" -c 10 "${@:3}"
	conclude client
	if [[ $2 == ours ]]; then
		expect_times client connect
		expect_times client disconnect
	else
		expect_output client '^connect +: +[0-9]'
	fi
	! has_exited server || fail "the server has exited"
}

# The form of later versions. The listener is the root.
cmtime_team_exchange() {
	local name

	new_port
	launch server "$1" cmtime -L -b "$address" -C "$address" -p "$port" -c 10 "${@:3}"
	wait_for server tcp_listens "$port"
	launch client "$2" cmtime -b "$address" -C "$address" -p "$port" -c 10 "${@:3}"
	conclude client server
	for name in client server; do
		[[ ${origins[$name]} != ours ]] || expect_times "$name" connect
	done
}
