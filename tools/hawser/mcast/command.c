// SPDX-License-Identifier: BSD-2-Clause
/* hawser mcast-rereg: its options and its report. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/cli.h"
#include "common/spread.h"
#include "guids.h"
#include "hawser/commands.h"
#include "hawser/json.h"
#include "rereg.h"
#include "util/clock.h"

#define IPOIB_BROADCAST "ff12:401b:ffff::ffff:ffff"

enum {
	KEY_MGID = CLI_LONG_ONLY,
	KEY_RETRIES,
	KEY_WINDOW,
	KEY_JSON
};

static const struct cli cli = {
	.usage =
		"hawser mcast-rereg [OPTION...] FILE\n\n"
		"Tests an InfiniBand subnet administrator. Each port in FILE (one GUID a line; - for\n"
		"standard input) leaves a multicast group and rejoins it, and its membership is then\n"
		"confirmed. The exit status is 0 only if all are members.",
	.options =
		(const struct cli_option[]){
			{ KEY_MGID, "MGID", "the group (" IPOIB_BROADCAST ")", "mgid" },
			{ 'C', "NAME", "the local adapter (the first that is active)", "adapter" },
			{ 'P', "NUMBER", "its port (the first that is active)", "port" },
			{ 't', "MS", "how long to wait for each reply (1000)", "timeout" },
			{ KEY_RETRIES, "COUNT", "repeats of a request that fails (3)", "retries" },
			{ KEY_WINDOW, "COUNT", "requests in flight (32)", "window" },
			{ KEY_JSON, NULL, "report in JSON", "json" },
			{ 0 },
		},
	.operands = true,
};

static const char *const step_names[REREG_STEPS] = { "leave", "join", "confirm" };

struct summary {
	char mgid[INET6_ADDRSTRLEN];
	size_t members;
	double seconds, rate;
	struct spread latency;
};

static bool is_member(const struct rereg_port *port)
{
	return port->status[REREG_CONFIRM] == 0;
}

static const char *outcome(const struct rereg_port *port, enum rereg_step step)
{
	if (step == REREG_LEAVE && rereg_was_no_member(port->status[step]))
		return "was no member";
	return sa_explain(port->status[step]);
}

static struct summary summarise(const struct rereg *rereg)
{
	struct summary summary = { .seconds = (double)rereg->elapsed_ns / NS_PER_S };
	int64_t *latencies = allocate(rereg->count * REREG_STEPS, sizeof(*latencies));
	size_t answers = 0;

	inet_ntop(AF_INET6, rereg->mgid, summary.mgid, sizeof(summary.mgid));
	for (const struct rereg_port *port = rereg->ports; port < rereg->ports + rereg->count;
	     port++) {
		summary.members += is_member(port);
		for (enum rereg_step step = 0; step < REREG_STEPS; step++)
			if (port->latency_ns[step])
				latencies[answers++] = port->latency_ns[step];
	}
	summary.rate = (double)rereg->requests * NS_PER_S / max(rereg->elapsed_ns, 1);
	summary.latency = spread_of(latencies, answers);
	free(latencies);
	return summary;
}

static void print_text(const struct rereg *rereg, const struct summary *summary)
{
	for (const struct rereg_port *port = rereg->ports; port < rereg->ports + rereg->count;
	     port++) {
		printf("0x%016" PRIx64 "  %s", port->guid, is_member(port) ? "member" : "FAILED");
		for (enum rereg_step step = 0; step < REREG_STEPS; step++)
			if (port->status[step])
				printf("; %s: %s", step_names[step], outcome(port, step));
		if (port->retries)
			printf("; retries: %u", port->retries);
		putchar('\n');
	}
	printf("%zu of %zu ports are members of %s\n", summary->members, rereg->count,
	       summary->mgid);
	printf("%" PRIu64 " requests (%" PRIu64
	       " retries) through port %d of %s in %.3f s: %.0f a second\n",
	       rereg->requests, rereg->retried, rereg->sa->port, rereg->sa->adapter,
	       summary->seconds, summary->rate);
	printf("latency in us: min %.0f, p50 %.0f, p90 %.0f, p99 %.0f, max %.0f\n",
	       summary->latency.min, summary->latency.p50, summary->latency.p90,
	       summary->latency.p99, summary->latency.max);
}

static void print_port_json(const struct rereg_port *port)
{
	char guid[sizeof("0x0123456789abcdef")];

	snprintf(guid, sizeof(guid), "0x%016" PRIx64, port->guid);
	json_object(NULL);
	json_string("guid", guid);
	json_bool("member", is_member(port));
	for (enum rereg_step step = 0; step < REREG_STEPS; step++)
		json_string(step_names[step], outcome(port, step));
	json_integer("retries", port->retries);
	json_end();
}

static void print_json(const struct rereg *rereg, const struct summary *summary)
{
	json_object(NULL);
	json_string("adapter", rereg->sa->adapter);
	json_integer("port", rereg->sa->port);
	json_string("mgid", summary->mgid);
	json_integer("members", summary->members);
	json_integer("requests", rereg->requests);
	json_integer("retries", rereg->retried);
	json_real("seconds", summary->seconds);
	json_real("requests_per_second", summary->rate);
	json_object("latency_us");
	json_real("min", summary->latency.min);
	json_real("p50", summary->latency.p50);
	json_real("p90", summary->latency.p90);
	json_real("p99", summary->latency.p99);
	json_real("max", summary->latency.max);
	json_end();
	json_array("ports");
	for (size_t i = 0; i < rereg->count; i++)
		print_port_json(&rereg->ports[i]);
	json_end();
	json_end();
}

static void parse_mgid(const char *text, uint8_t *mgid)
{
	if (inet_pton(AF_INET6, text, mgid) != 1 || mgid[0] != 0xff)
		die_usage("--mgid takes a multicast GID such as " IPOIB_BROADCAST ", not '%s'",
			  text);
}

static void read_ports(struct rereg *rereg, const char *path)
{
	static uint64_t guids[GUIDS_MAX + 1];

	rereg->count = guids_read(path, guids);
	rereg->ports = allocate(rereg->count, sizeof(*rereg->ports));
	for (size_t i = 0; i < rereg->count; i++)
		rereg->ports[i].guid = guids[i];
}

int command_mcast_rereg(int argc, char **argv)
{
	struct sa sa;
	struct rereg rereg = { .sa = &sa, .timeout_ms = 1000, .retries = 3, .window = 32 };
	const char *adapter = NULL;
	bool json = false;
	int key, port = 0;

	parse_mgid(IPOIB_BROADCAST, rereg.mgid);
	while ((key = cli_next(&cli, argc, argv))) {
		if (key == KEY_MGID)
			parse_mgid(optarg, rereg.mgid);
		else if (key == 'C')
			adapter = optarg;
		else if (key == 'P')
			port = cli_number(1, UMAD_CA_MAX_PORTS - 1);
		else if (key == 't')
			rereg.timeout_ms = cli_number(1, 3600000);
		else if (key == KEY_RETRIES)
			rereg.retries = cli_number(0, 1000);
		else if (key == KEY_WINDOW)
			rereg.window = cli_number(1, REREG_WINDOW_MAX);
		else
			json = true;
	}
	if (optind != argc - 1)
		die_usage("mcast-rereg takes one file of port GUIDs");
	read_ports(&rereg, argv[optind]);

	sa_open(&sa, adapter, port);
	rereg_run(&rereg);
	sa_close(&sa);

	struct summary summary = summarise(&rereg);

	(json ? print_json : print_text)(&rereg, &summary);
	free(rereg.ports);
	if (rereg.interrupted)
		die("interrupted; the ports that were not asked are as they were");
	if (summary.members < rereg.count)
		die("%zu of %zu ports are not confirmed as members", rereg.count - summary.members,
		    rereg.count);
	return cli_finish();
}
