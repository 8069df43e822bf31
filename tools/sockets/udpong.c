// SPDX-License-Identifier: BSD-2-Clause
/* udpong: the latency and bandwidth of datagrams. */
#include <stdio.h>
#include <string.h>

#include "measure.h"
#include "net.h"
#include "util/clock.h"
#include "util/sockaddr.h"

#define CONTROL_SIZE 16
#define DATAGRAM_LIMIT 65507
#define SERIES_FIRST 64
#define SERIES_LAST 1536
/* A request is repeated after a pause that doubles up to a second, and then given up. */
#define PAUSE_FIRST_MS 1
#define PAUSE_LAST_MS 1000
#define GIVE_UP_SECONDS 10

enum operation {
	LOGIN,
	START,
	DATA,
	ECHO,
	END
};

/* The server returns every message but DATA, at the same length. */
struct message {
	uint8_t operation;
	uint8_t client; /* assigned in the reply to LOGIN */
	uint8_t sequence;
	uint8_t unused;
	uint32_t count; /* big-endian; in the reply to END, the DATA and ECHO since START */
	uint8_t filler[DATAGRAM_LIMIT];
};

static const struct cli cli = {
	.usage = "udpong [OPTION...]             the server, which runs until it is stopped\n"
		 "       udpong -s ADDRESS [OPTION...]  the client\n\n"
		 "Measures the latency and bandwidth of a datagram rsocket.\n"
		 "With -C or -S the client makes one run; else a series, over several sizes.\n\n"
		 "Modes, each a word or its first letter:\n"
		 "  sockets      use the kernel's UDP; both ends must\n"
		 "  nonblocking  wait by trying again (the default)\n"
		 "  async        wait in poll\n"
		 "  blocking     wait in send and receive\n"
		 "  echo         have the server return each datagram of the run",
	.options =
		(const struct cli_option[]){
			OPTION_SERVER,
			OPTION_LOCAL,
			OPTION_FORMAT,
			OPTION_PORT(7174),
			OPTION_BUFFER,
			CLI_OPTION('C', "COUNT", "datagrams (1000)"),
			CLI_OPTION('S', "SIZE", "bytes in a datagram (1000)"),
			CLI_OPTION('T', "MODE", "a mode; may be repeated"),
			{ 0 },
		},
};

static struct net net = { NET_DEFAULTS(SOCK_DGRAM, 7174), .buffer_size = NET_BUFFER_DEFAULT };
static struct message incoming, outgoing;
static int fd;

/* These two return as sendto() and recvfrom() do. A client passes no address. */

static ssize_t send_message(const struct message *message, size_t size, const struct sockaddr *to)
{
	struct net_wait wait = { .deadline = DEADLINE_NEVER };
	ssize_t sent;

	do
		sent = net.calls->sendto(fd, message, size, net_flags(&net), to, sockaddr_size(to));
	while (sent < 0 && net_retry(&net, fd, POLLOUT, &wait));
	return sent;
}

static ssize_t receive_message(union sockaddr_any *from, int64_t deadline)
{
	struct net_wait wait = { .deadline = deadline };
	int flags = deadline == DEADLINE_NEVER ? net_flags(&net) : MSG_DONTWAIT;
	socklen_t from_size = sizeof(*from);
	ssize_t size;

	do
		size = net.calls->recvfrom(fd, &incoming, sizeof(incoming), flags,
					   from ? &from->sa : NULL, from ? &from_size : NULL);
	while (size < 0 && net_retry(&net, fd, POLLIN, &wait));
	return size;
}

static _Noreturn void serve(void)
{
	uint32_t counts[UINT8_MAX + 1] = { 0 };
	uint8_t next_client = 0;

	fd = net_serve(&net);
	for (;;) {
		union sockaddr_any from;
		ssize_t size = receive_message(&from, DEADLINE_NEVER);

		if (size < 0)
			die_errno("cannot receive");
		if (size < CONTROL_SIZE || incoming.operation > END)
			continue;
		if (incoming.operation == LOGIN)
			incoming.client = next_client++;

		uint32_t *count = &counts[incoming.client];

		if (incoming.operation == END)
			incoming.count = htonl(*count);
		else
			*count = incoming.operation >= DATA ? *count + 1 : 0;
		if (incoming.operation != DATA && send_message(&incoming, size, &from.sa) < 0)
			complain("cannot answer %s: %s", sockaddr_format(&from.sa).text,
				 strerror(errno));
	}
}

static void tell_server(enum operation operation, size_t size)
{
	outgoing.operation = operation;
	if (send_message(&outgoing, size, NULL) < 0)
		die_errno("cannot send to %s port %u", net.query.server, net.query.port);
}

/* Returns the size of the reply to the message last sent, or 0 if @deadline comes first. */
static size_t await_reply(int64_t deadline)
{
	ssize_t size;

	while ((size = receive_message(NULL, deadline)) >= 0)
		if (size >= CONTROL_SIZE && incoming.sequence == outgoing.sequence &&
		    incoming.operation == outgoing.operation)
			return size;
	if (errno != EAGAIN)
		die_errno("no answer from %s port %u", net.query.server, net.query.port);
	return 0;
}

static void ask_server(enum operation operation, size_t size)
{
	int64_t give_up = deadline_after(GIVE_UP_SECONDS, 0);
	/* A late copy of these two would spoil the count. */
	int pause_ms = operation <= START ? PAUSE_LAST_MS : PAUSE_FIRST_MS;
	size_t got;

	for (got = 0; !got; pause_ms = min(2 * pause_ms, PAUSE_LAST_MS)) {
		if (!deadline_left(give_up))
			die("no answer from %s port %u in %d seconds", net.query.server,
			    net.query.port, GIVE_UP_SECONDS);
		tell_server(operation, size);
		got = await_reply(deadline_after_ms(pause_ms));
	}
	if (got != size)
		die("the server returned %zu bytes of %zu", got, size);
	outgoing.sequence++;
}

/* The result counts the datagrams that arrived, in either direction. */
static void make_run(struct measure run, bool echoes)
{
	ask_server(START, CONTROL_SIZE);

	int64_t start = clock_now();

	for (uint32_t i = 0; i < run.count; i++)
		if (echoes)
			ask_server(ECHO, run.size);
		else
			tell_server(DATA, run.size);
	ask_server(END, CONTROL_SIZE);
	run.elapsed_ns = clock_now() - start;
	run.count = echoes ? 2 * run.count : ntohl(incoming.count);
	if (!run.count)
		die("no datagram of %zu bytes arrived", run.size);
	run.transfers = run.count;
	measure_print(&run);
}

static void make_series(bool echoes)
{
	for (size_t size = SERIES_FIRST; size <= SERIES_LAST; size = measure_next_size(size)) {
		struct measure run = {
			.kind = echoes ? "lat" : "bw",
			.size = size,
			.count = measure_transfers(size) / (echoes ? 10 : 1),
		};

		make_run(run, echoes);
	}
}

int main(int argc, char **argv)
{
	static const char *const modes[] = { "sockets",  "nonblocking", "async",
					     "blocking", "echo",        NULL };
	struct measure run = { .size = 1000, .count = 1000 };
	bool custom = false, echoes = false;
	int key;

	while ((key = cli_next(&cli, argc, argv))) {
		custom |= key == 'C' || key == 'S';
		if (key == 'C')
			run.count = cli_number(1, INT32_MAX);
		else if (key == 'S')
			run.size = cli_size(CONTROL_SIZE, DATAGRAM_LIMIT);
		else if (key == 'T')
			echoes |= net_mode(&net, modes) == 'e';
		else
			net_option(&net, key);
	}
	if (!net.query.server)
		serve();

	fd = net_connect(&net);
	ask_server(LOGIN, CONTROL_SIZE);
	outgoing.client = incoming.client;
	measure_print_heading(false);
	if (custom) {
		make_run(run, echoes);
	} else {
		make_series(true);
		make_series(false);
	}
	net.calls->close(fd);
	return cli_finish();
}
