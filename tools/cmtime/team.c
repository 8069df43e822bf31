// SPDX-License-Identifier: BSD-2-Clause
#include "team.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "cmtime.h"
#include "util/clock.h"
#include "util/sockaddr.h"

#define RETRY_PAUSE_MS 100

enum role {
	ROLE_CONNECTS,
	ROLE_LISTENS
};

/* On the wire as it is in memory. */
struct record {
	struct sockaddr_storage listener;
	uint32_t role;
	uint32_t padding;
};

_Static_assert(sizeof(struct record) == 136, "the record's size is part of the protocol");

static _Noreturn void die_deserted(void)
{
	die("another cmtime left before the end");
}

static void put(int fd, const void *data, size_t size)
{
	if (send(fd, data, size, MSG_NOSIGNAL) != (ssize_t)size)
		die_deserted();
}

static void get(int fd, void *data, size_t size)
{
	if (recv(fd, data, size, MSG_WAITALL) != (ssize_t)size)
		die_deserted();
}

/* Accepted sockets inherit the options. */
static int open_socket(const struct addrinfo *address)
{
	int fd = socket(address->ai_family, SOCK_STREAM, 0), on = 1;

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
		die_errno("cannot open a TCP socket");
	return fd;
}

/* Returns false if the address is another machine's, or another process has it. */
static bool become_root(struct team *team, const struct addrinfo *address)
{
	int fd = open_socket(address);
	union sockaddr_any bound;

	if (bind(fd, address->ai_addr, address->ai_addrlen) || listen(fd, TEAM_MAX) ||
	    getsockname(fd, &bound.sa, &(socklen_t){ sizeof(bound) })) {
		if (errno != EADDRINUSE && errno != EADDRNOTAVAIL)
			die_errno("cannot listen on %s", sockaddr_format(address->ai_addr).text);
		close(fd);
		return false;
	}
	announce_listening(&bound.sa);
	for (; team->socket_count < options.peers - 1; team->socket_count++) {
		team->sockets[team->socket_count] = accept(fd, NULL, NULL);
		if (team->sockets[team->socket_count] < 0)
			die_errno("cannot accept another cmtime");
	}
	close(fd);
	return true;
}

/* A root that is started at the same moment gets -t milliseconds to appear. */
static void connect_to_root(struct team *team, const struct addrinfo *address)
{
	int64_t deadline = deadline_after_ms(options.timeout_ms);
	int fd;

	while (connect(fd = open_socket(address), address->ai_addr, address->ai_addrlen)) {
		if (errno != ECONNREFUSED || !deadline_left(deadline))
			die_errno("cannot reach the controller at %s",
				  sockaddr_format(address->ai_addr).text);
		close(fd);
		poll(NULL, 0, RETRY_PAUSE_MS);
	}
	team->sockets[team->socket_count++] = fd;
}

static void exchange_records(const struct team *team, struct record *records)
{
	size_t size = options.peers * sizeof(*records);

	if (!team->is_root) {
		put(team->sockets[0], records, sizeof(*records));
		get(team->sockets[0], records, size);
		return;
	}
	for (uint32_t i = 0; i < team->socket_count; i++)
		get(team->sockets[i], &records[i + 1], sizeof(*records));
	for (uint32_t i = 0; i < team->socket_count; i++)
		put(team->sockets[i], records, size);
}

static void count_roles(struct team *team, const struct record *records)
{
	team->listeners = allocate(options.peers, sizeof(*team->listeners));
	for (const struct record *record = records; record < records + options.peers; record++) {
		if (record->role == ROLE_CONNECTS)
			team->connector_count++;
		else if (record->role == ROLE_LISTENS &&
			 sockaddr_family_size(record->listener.ss_family))
			team->listeners[team->listener_count++] = record->listener;
		else
			die("a peer at the controller's port is not cmtime");
	}
	if (!team->listener_count || !team->connector_count)
		die("%s of the %u peers has -L; some must listen and some connect",
		    team->listener_count ? "each" : "none", options.peers);
}

void team_join(struct team *team, const struct sockaddr *listener)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct record *records = allocate(options.peers, sizeof(*records));
	char service[sizeof("65535")];
	struct addrinfo *address;

	snprintf(service, sizeof(service), "%u", options.query.port);

	int error = getaddrinfo(options.controller, service, &hints, &address);

	if (error)
		die("cannot resolve '%s': %s", options.controller, gai_strerror(error));
	team->sockets = allocate(options.peers, sizeof(*team->sockets));
	team->is_root = become_root(team, address);
	if (!team->is_root)
		connect_to_root(team, address);
	freeaddrinfo(address);

	if (listener) {
		memcpy(&records[0].listener, listener, sockaddr_size(listener));
		records[0].role = ROLE_LISTENS;
	}
	exchange_records(team, records);
	count_roles(team, records);
	free(records);
}

void team_barrier(const struct team *team, enum barrier barrier)
{
	uint8_t byte = barrier, heard;

	if (!team->is_root && team->socket_count)
		put(team->sockets[0], &byte, 1);
	for (uint32_t i = 0; i < team->socket_count; i++) {
		get(team->sockets[i], &heard, 1);
		if (heard != byte)
			die("another cmtime is out of step; all need the same -P");
	}
	for (uint32_t i = 0; team->is_root && i < team->socket_count; i++)
		put(team->sockets[i], &byte, 1);
}

void team_check(const struct team *team)
{
	for (uint32_t i = 0; i < team->socket_count; i++)
		if (poll(&(struct pollfd){ .fd = team->sockets[i], .events = POLLRDHUP }, 1, 0) > 0)
			die_deserted();
}

void team_leave(struct team *team)
{
	for (uint32_t i = 0; i < team->socket_count; i++)
		close(team->sockets[i]);
	free(team->sockets);
	free(team->listeners);
}
