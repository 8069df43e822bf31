// SPDX-License-Identifier: BSD-2-Clause
/* An rsocket's messages with no waiting between them, for callgrind: one thread is both ends. */
#include <arpa/inet.h>
#include <rdma/rsocket.h>

#include "must.h"
#include "util/sockaddr.h"

#define MESSAGE_SIZE 64

static const struct cli cli = {
	.usage = "messages [-n COUNT]\n\n"
		 "Passes 64 bytes back and forth over an rsocket on 127.0.0.1.",
	.options =
		(const struct cli_option[]){
			CLI_OPTION('n', "COUNT", "messages (1000)"),
			{ 0 },
		},
};

static union sockaddr_any address;

static void *dial(void *fd)
{
	*(int *)fd = MUST(rsocket(AF_INET, SOCK_STREAM, 0));
	MUST(rconnect(*(int *)fd, &address.sa, sizeof(address.in)));
	return NULL;
}

static void connect_to_self(int ends[static 2])
{
	int listener = MUST(rsocket(AF_INET, SOCK_STREAM, 0));
	socklen_t size = sizeof(address);
	pthread_t dialler;

	address.in = (struct sockaddr_in){ AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	MUST(rbind(listener, &address.sa, sizeof(address.in)));
	MUST(rlisten(listener, 1));
	MUST(rgetsockname(listener, &address.sa, &size));
	errno = pthread_create(&dialler, NULL, dial, &ends[0]);
	if (errno)
		die_errno("cannot start a thread");
	ends[1] = MUST(raccept(listener, NULL, NULL));
	pthread_join(dialler, NULL);
}

int main(int argc, char **argv)
{
	char message[MESSAGE_SIZE] = { 0 };
	size_t count = 1000;
	int ends[2];

	while (cli_next(&cli, argc, argv))
		count = cli_number(1, INT32_MAX);
	connect_to_self(ends);
	for (size_t i = 0; i < count; i++) {
		MUST(rsend(ends[i % 2], message, sizeof(message), 0));
		MUST(rrecv(ends[(i + 1) % 2], message, sizeof(message), MSG_WAITALL));
	}
	return cli_finish();
}
