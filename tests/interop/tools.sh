#!/bin/bash
# Our tools against upstream's, as either end.
# shellcheck source=tests/interop/exchanges.sh
. "$TEST_SOURCE/tests/interop/exchanges.sh"

# both_ways ORIGIN DESCRIPTION EXCHANGE OPTION...
both_ways() {
	check "$2: our server, $1 client" "$3" ours "$1" "${@:4}"
	check "$2: $1 server, our client" "$3" "$1" ours "${@:4}"
}

for origin in "Debian's" ${TEST_UPSTREAM_PREFIX:+newer}; do
	both_ways "$origin" rping rping_exchange
	both_ways "$origin" ucmatose ucmatose_exchange
	both_ways "$origin" rdma_server rdma_server_exchange
	both_ways "$origin" rdma_xserver rdma_xserver_exchange
	has_datagrams || continue
	both_ways "$origin" "rping with its own QP" rping_exchange -q -S 65535
	both_ways "$origin" udaddy udaddy_exchange
	both_ways "$origin" mckey mckey_exchange
done
both_ways "Debian's" cmtime cmtime_exchange
# Its last round invents QP numbers, which iWARP cannot do.
if [[ ${TEST_UPSTREAM_PREFIX-} && $TEST_TRANSPORT != iwarp ]]; then
	both_ways newer "cmtime's team" cmtime_team_exchange
fi
finish
