// SPDX-License-Identifier: BSD-2-Clause
/* Usage: rsocket_server ADDRESS PORT. Echoes to any number of clients, in one thread, on epoll. */
#include <err.h>
#include <netdb.h>
#include <rdma/rsocket.h>
#include <stdio.h>

static int watch(int set, int op, int fd, uint32_t events)
{
	return repoll_ctl(set, op, fd, &(struct epoll_event){ .events = events, .data.fd = fd });
}

/* Bytes stay in the rsocket until they are sent, so a slow client needs no buffer here. */
static int echo(int set, int fd)
{
	char data[65536];
	ssize_t waiting = rrecv(fd, data, sizeof(data), MSG_PEEK | MSG_DONTWAIT);

	if (waiting <= 0)
		return waiting < 0 && errno == EAGAIN ? 0 : -1;

	ssize_t sent = rsend(fd, data, waiting, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent < 0 && errno != EAGAIN)
		return -1;
	if (sent > 0 && rrecv(fd, data, sent, 0) != sent)
		return -1;
	return watch(set, EPOLL_CTL_MOD, fd, sent < waiting ? EPOLLOUT : EPOLLIN);
}

static int listen_at(const char *host, const char *service)
{
	struct addrinfo hints = { .ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM }, *address;
	int error = getaddrinfo(host, service, &hints, &address);
	char port[NI_MAXSERV];

	if (error)
		errx(1, "cannot look up %s: %s", host, gai_strerror(error));

	int fd = rsocket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK, 0);

	if (fd < 0 || rbind(fd, address->ai_addr, address->ai_addrlen) || rlisten(fd, 128) ||
	    rgetsockname(fd, address->ai_addr, &address->ai_addrlen))
		err(1, "cannot listen");
	getnameinfo(address->ai_addr, address->ai_addrlen, NULL, 0, port, sizeof(port),
		    NI_NUMERICSERV);
	freeaddrinfo(address);
	printf("listening on %s port %s\n", host, port);
	fflush(stdout);
	return fd;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: rsocket_server ADDRESS PORT");

	int listener = listen_at(argv[1], argv[2]);
	int set = repoll_create(0);
	struct epoll_event events[64];

	if (set < 0 || watch(set, EPOLL_CTL_ADD, listener, EPOLLIN))
		err(1, "cannot watch the listener");
	for (;;) {
		int count = repoll_wait(set, events, 64, -1);

		if (count < 0 && errno != EINTR)
			err(1, "cannot wait");
		for (int i = 0; i < count; i++) {
			int fd = events[i].data.fd;

			if (fd == listener) {
				fd = raccept(listener, NULL, NULL);
				if (fd >= 0 && watch(set, EPOLL_CTL_ADD, fd, EPOLLIN))
					rclose(fd);
			} else if (echo(set, fd)) {
				rclose(fd); /* It leaves the set by itself. */
			}
		}
	}
}
