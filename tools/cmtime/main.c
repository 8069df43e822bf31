// SPDX-License-Identifier: BSD-2-Clause
/* cmtime: times each step of making many connections. */
#include <fcntl.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>

#include "common/cm.h"
#include "round.h"
#include "util/clock.h"
#include "util/sockaddr.h"

#define CONNECTIONS_MAX 1000000
#define THREADS_MAX 1024
#define QPN_MAX 0xffffff

struct options options = {
	.query.port = 7471,
	.connections = 100,
	.peers = 2,
	.threads = 1,
	.retries = 2,
	.timeout_ms = CM_RESOLVE_TIMEOUT,
};

static const struct cli cli = {
	.usage = "cmtime [OPTION...]                            a server, without end\n"
		 "       cmtime -s ADDRESS [OPTION...]                 its client\n"
		 "       cmtime -C ADDRESS -b ADDRESS [-L] [OPTION...]  one of a team\n\n"
		 "Times each step of making many connections. A team meets over TCP at the\n"
		 "controller's address; those with -L listen and the others connect to them.",
	.options =
		(const struct cli_option[]){
			OPTION_SERVER,
			OPTION_LOCAL,
			CLI_OPTION('B', "INTERFACE", "take the local address from this interface"),
			CLI_OPTION('p', "PORT", "the server's or controller's port (7471)"),
			CLI_OPTION('c', "COUNT", "connections to each listener (100)"),
			CLI_OPTION('n', "COUNT", "threads (1)"),
			CLI_OPTION('r', "COUNT", "retries of an address or route look-up (2)"),
			CLI_OPTION('t', "MS", "the time-out of each look-up (2000)"),
			CLI_OPTION('m', "US", "simulate queue pairs, whose calls take this long"),
			CLI_OPTION('q', "NUMBER", "the first simulated queue pair's number (any)"),
			CLI_OPTION('C', "ADDRESS",
				   "the controller: the address of one of the team"),
			CLI_OPTION('L', NULL, "listen"),
			CLI_OPTION('P', "COUNT", "processes in the team (2)"),
			CLI_OPTION('S', "ANYTHING", "time the team's TCP connections instead"),
			{ 0 },
		},
};

/* Its first IPv4 address, or else its first IPv6 address that needs no scope. */
static const char *address_of_interface(const char *name)
{
	static struct sockaddr_text found;
	struct ifaddrs *all;

	if (getifaddrs(&all))
		die_errno("cannot list the network interfaces");
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		const union sockaddr_any *address = (void *)entry->ifa_addr;

		if (!address || strcmp(entry->ifa_name, name))
			continue;
		if (address->sa.sa_family == AF_INET) {
			found = sockaddr_format_host(&address->sa);
			break;
		}
		if (address->sa.sa_family == AF_INET6 && !address->in6.sin6_scope_id &&
		    !*found.text)
			found = sockaddr_format_host(&address->sa);
	}
	freeifaddrs(all);
	if (!*found.text)
		die("-B: no interface '%s' has an IP address", name);
	return found.text;
}

static void store_option(int key)
{
	switch (key) {
	case 'c':
		options.connections = cli_number(1, CONNECTIONS_MAX);
		break;
	case 'n':
		options.threads = cli_number(1, THREADS_MAX);
		break;
	case 'r':
		options.retries = cli_number(0, INT32_MAX);
		break;
	case 't':
		options.timeout_ms = cli_number(1, INT32_MAX);
		break;
	case 'm':
		options.qp_delay_us = cli_number(0, 999999);
		options.simulates = true;
		break;
	case 'q':
		options.first_qpn = cli_number(2, QPN_MAX);
		break;
	case 'C':
		options.controller = optarg;
		break;
	case 'L':
		options.listens = true;
		break;
	case 'P':
		options.peers = cli_number(2, TEAM_MAX);
		break;
	case 'S':
		options.tcp = true;
		break;
	default:
		address_option(&options.query, key);
	}
}

static void parse_options(int argc, char **argv)
{
	const char *interface = NULL;
	int key, team_key = 0;

	/* Peers that share a device must not invent the same numbers. */
	options.first_qpn = QPN_MAX / 2 + clock_now() % (QPN_MAX / 4);

	while ((key = cli_next(&cli, argc, argv))) {
		if (key == 'L' || key == 'P' || key == 'S')
			team_key = key;
		if (key == 'B')
			interface = optarg;
		else
			store_option(key);
	}
	if (team_key && !options.controller)
		die_usage("-%c needs the controller's address in -C", team_key);
	if (options.controller && options.query.server)
		die_usage("choose one of -s and -C");
	if (interface && options.query.local)
		die_usage("choose one of -b and -B");
	if (interface)
		options.query.local = address_of_interface(interface);
	if (options.controller && !options.query.local)
		die_usage("-C needs the local address in -b or -B");
}

/* @title is NULL for a round that is not reported. Returns whether it ran on iWARP. */
static bool run_round(struct round round, uint32_t connections, const char *title)
{
	uint32_t partners =
		options.listens ? round.team->connector_count : round.team->listener_count;

	round.count = connections * (partners ?: 1);
	round.connections = allocate(round.count, sizeof(*round.connections));
	pthread_mutex_init(&round.cq_lock, NULL);
	if (options.tcp)
		tcp_round(&round);
	else
		rdma_round(&round);
	if (title) {
		printf("%u %s\n", round.count, title);
		round_report(&round);
	}
	pthread_mutex_destroy(&round.cq_lock);
	free(round.connections);
	return round.on_iwarp;
}

static void run_rounds(struct round round)
{
	if (options.controller)
		run_round(round, 1, NULL);

	bool on_iwarp =
		run_round(round, options.connections,
			  round.real_qps ? "connections" : "connections with simulated QPs");

	if (!options.controller || options.peers != 2 || on_iwarp)
		return;
	round.real_qps = false;
	round.qp_delay_us = 0;
	run_round(round, options.connections, "connections without QPs");
}

static void time_rdma(struct team *team, const struct rdma_addrinfo *address)
{
	struct rdma_event_channel *channel = cm_open_channel();
	struct rdma_cm_id *listener = NULL;

	if (fcntl(channel->fd, F_SETFL, O_NONBLOCK))
		die_errno("cannot make the event channel non-blocking");
	if (options.listens) {
		listener = cm_create_id(channel, NULL, RDMA_PS_TCP);
		cm_bind(listener, address->ai_src_addr);
		if (rdma_listen(listener, 0))
			die_errno("cannot listen on %s", options.query.local);
	}
	if (options.controller)
		team_join(team, listener ? rdma_get_local_addr(listener) : NULL);
	run_rounds((struct round){ .team = team,
				   .channel = channel,
				   .address = address,
				   .real_qps = !options.simulates,
				   .qp_delay_us = options.qp_delay_us });
	if (listener)
		rdma_destroy_id(listener);
	rdma_destroy_event_channel(channel);
}

static void time_tcp(struct team *team, const struct rdma_addrinfo *address)
{
	int listener = options.listens ? tcp_listen(address->ai_src_addr) : -1;

	team_join(team, options.listens ? address->ai_src_addr : NULL);
	run_round((struct round){ .team = team, .tcp_listener = listener }, options.connections,
		  "TCP connections");
	if (listener >= 0)
		close(listener);
}

int main(int argc, char **argv)
{
	struct team team = { 0 };

	parse_options(argc, argv);

	struct address_query query = options.query;

	if (options.controller)
		query.port = 0;

	struct rdma_addrinfo *address = address_resolve(&query);

	if (!options.controller && !query.server)
		serve(address);
	if (options.listens && sockaddr_is_wildcard(address->ai_src_addr))
		die_usage("-L needs an address in -b that the others can connect to");
	if (options.tcp)
		time_tcp(&team, address);
	else
		time_rdma(&team, address);
	team_leave(&team);
	rdma_freeaddrinfo(address);
	return cli_finish();
}
