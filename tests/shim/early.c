// SPDX-License-Identifier: BSD-2-Clause
/*
 * A library that uses sockets in its constructor, which runs before the shim's, and in its
 * destructor, which runs after the shim's.
 */
#include "early.h"

#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "need.h"

int early_client;
int early_server;
int late_fd = -1;

__attribute__((constructor)) static void connect_early(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr = { htonl(INADDR_LOOPBACK) } };
	struct epoll_event event = { .events = EPOLLIN };
	socklen_t size = sizeof(address);
	int listener = need(socket(AF_INET, SOCK_STREAM, 0));
	int set = need(epoll_create1(0));

	need(bind(listener, (struct sockaddr *)&address, size));
	need(listen(listener, 1));
	need(getsockname(listener, (struct sockaddr *)&address, &size));
	early_client = need(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
	need(connect(early_client, (struct sockaddr *)&address, size));
	need(poll(&(struct pollfd){ .fd = listener, .events = POLLIN }, 1, -1));
	early_server = need(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
	need(write(early_client, "early", 5));
	need(epoll_ctl(set, EPOLL_CTL_ADD, early_server, &event));
	need(epoll_wait(set, &event, 1, -1));
	need(close(set));
	need(close(listener));
}

__attribute__((destructor)) static void write_late(void)
{
	if (late_fd >= 0)
		need(write(late_fd, "late", 4));
}
