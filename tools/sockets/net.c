// SPDX-License-Identifier: BSD-2-Clause
#include "net.h"

#include <ctype.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#include "util/clock.h"
#include "util/sockaddr.h"

#define BACKLOG 64
#define SPIN_NS NS_PER_MS

const struct net_calls net_rsockets = {
	rsocket, rbind,        rlisten,     raccept, rconnect, rshutdown,
	rclose,  rgetsockname, rsetsockopt, rpoll,   rsendto,  rrecvfrom,
};

const struct net_calls net_kernel = {
	socket, bind,        listen,     accept, connect, shutdown,
	close,  getsockname, setsockopt, poll,   sendto,  recvfrom,
};

void net_option(struct net *net, int key)
{
	if (key == 'B')
		net->buffer_size = cli_size(0, 1 << 30);
	else
		address_option(&net->query, key);
}

int net_mode(struct net *net, const char *const *modes)
{
	int letter = 0;

	for (const char *const *mode = modes; *mode; mode++)
		if (tolower((unsigned char)optarg[0]) == **mode && !optarg[1])
			letter = (unsigned char)**mode;
	if (!letter)
		letter = (unsigned char)modes[cli_word(modes)][0];

	if (letter == 's')
		net->calls = &net_kernel;
	else if (letter == 'r')
		net->rdma_resolves = true;
	else if (letter == 'a')
		net->style = NET_ASYNC;
	else if (letter == 'b')
		net->style = NET_BLOCKING;
	else if (letter == 'n' && net->style != NET_ASYNC)
		net->style = NET_NONBLOCKING;
	return letter;
}

/* One way of reaching the server, or of being it. */
struct place {
	union sockaddr_any local; /* AF_UNSPEC for a client that need not bind */
	union sockaddr_any server;
	void *route;
	socklen_t route_size;
};

static void set_option(const struct net *net, int fd, int level, int name, int value,
		       const char *what)
{
	if (net->calls->setsockopt(fd, level, name, &value, sizeof(value)))
		die_errno("cannot set %s", what);
}

/* A connection that is accepted inherits all of these from its listener. */
static int open_socket(const struct net *net, int family)
{
	int fd = net->calls->socket(family, net->type, 0);

	if (fd < 0)
		die_errno("cannot create a socket");
	if (net->buffer_size) {
		set_option(net, fd, SOL_SOCKET, SO_SNDBUF, net->buffer_size, "the buffer size");
		set_option(net, fd, SOL_SOCKET, SO_RCVBUF, net->buffer_size, "the buffer size");
	}
	if (net->type != SOCK_STREAM)
		return fd;
	set_option(net, fd, IPPROTO_TCP, TCP_NODELAY, 1, "TCP_NODELAY");
	if (!net->query.server)
		set_option(net, fd, SOL_SOCKET, SO_REUSEADDR, 1, "SO_REUSEADDR");
	if (net->keepalive_seconds) {
		set_option(net, fd, IPPROTO_TCP, TCP_KEEPIDLE, net->keepalive_seconds, "keepalive");
		set_option(net, fd, SOL_SOCKET, SO_KEEPALIVE, 1, "keepalive");
	}
	if (net->calls == &net_rsockets && net->inline_size >= 0)
		set_option(net, fd, SOL_RDMA, RDMA_INLINE, net->inline_size, "the inline size");
	if (net->mappings)
		set_option(net, fd, SOL_RDMA, RDMA_IOMAPSIZE, net->mappings, "the iomap size");
	return fd;
}

/* Returns a socket that is bound, and for a client connected; or -1 with errno. */
static int open_at(const struct net *net, const struct place *place)
{
	const struct sockaddr *local = &place->local.sa, *server = &place->server.sa;
	int fd = open_socket(net, net->query.server ? server->sa_family : local->sa_family);

	if (local->sa_family && net->calls->bind(fd, local, sockaddr_size(local)))
		die_errno("cannot bind to %s", sockaddr_format(local).text);
	if (!net->query.server)
		return fd;
	if (place->route_size && net->calls == &net_rsockets &&
	    rsetsockopt(fd, SOL_RDMA, RDMA_ROUTE, place->route, place->route_size))
		die_errno("cannot set the route");
	if (net->calls->connect(fd, server, sockaddr_size(server)) == 0)
		return fd;

	int error = errno;

	net->calls->close(fd);
	errno = error;
	return -1;
}

static int open_by_rdma_lookup(const struct net *net)
{
	struct rdma_addrinfo *found = address_resolve(&net->query);
	bool binds = !net->query.server || net->query.local || found->ai_family == AF_IB;
	struct place place = {
		.local = sockaddr_copy(binds ? found->ai_src_addr : NULL),
		.server = sockaddr_copy(found->ai_dst_addr),
		.route = found->ai_route,
		.route_size = found->ai_route_len,
	};
	int fd = open_at(net, &place);

	rdma_freeaddrinfo(found);
	return fd;
}

/*
 * Of a name with addresses in both families this takes IPv4 unless told otherwise, and does so at
 * both ends, so that they meet.
 */
static union sockaddr_any look_up(const struct net *net, const char *host, uint16_t port,
				  int family)
{
	struct addrinfo *found, *best,
		hints = {
			.ai_flags = AI_PASSIVE |
				    (net->query.format == ADDRESS_NAME ? 0 : AI_NUMERICHOST),
			.ai_family = net->query.format == ADDRESS_IPV6 ? AF_INET6 : family,
			.ai_socktype = net->type,
		};
	int error = getaddrinfo(host, "0", &hints, &found);

	if (error)
		die("cannot resolve '%s': %s", host ?: "the local address",
		    error == EAI_SYSTEM ? strerror(errno) : gai_strerror(error));
	for (best = found; best->ai_family != AF_INET && best->ai_next;)
		best = best->ai_next;

	union sockaddr_any address =
		sockaddr_copy((best->ai_family == AF_INET ? best : found)->ai_addr);

	sockaddr_set_port(&address.sa, htons(port));
	freeaddrinfo(found);
	return address;
}

static int open_as_asked(const struct net *net)
{
	const struct address_query *query = &net->query;
	struct place place = { .route = NULL };

	if (net->rdma_resolves || query->format == ADDRESS_GID)
		return open_by_rdma_lookup(net);
	if (query->local || !query->server)
		place.local =
			look_up(net, query->local, query->server ? 0 : query->port, AF_UNSPEC);
	if (query->server)
		place.server = look_up(net, query->server, query->port, place.local.sa.sa_family);
	return open_at(net, &place);
}

int net_serve(const struct net *net)
{
	union sockaddr_any address;
	socklen_t size = sizeof(address);
	int fd = open_as_asked(net);

	if (net->type == SOCK_STREAM && net->calls->listen(fd, BACKLOG))
		die_errno("cannot listen on port %u", net->query.port);
	if (net->calls->getsockname(fd, &address.sa, &size))
		die_errno("cannot find the local address");
	announce_listening(&address.sa);
	return fd;
}

int net_accept(const struct net *net, int listener)
{
	int fd;

	while ((fd = net->calls->accept(listener, NULL, NULL)) < 0) {
		if (net->serves_many && (errno == ENOMEM || errno == EMFILE || errno == ENFILE)) {
			complain("cannot accept a connection for now: %s", strerror(errno));
			sleep(1);
		} else if (errno != EINTR && errno != ECONNABORTED) {
			die_errno("cannot accept a connection");
		}
	}
	return fd;
}

int net_connect(const struct net *net)
{
	int fd = open_as_asked(net);

	if (fd < 0)
		die_errno("cannot connect to %s port %u", net->query.server, net->query.port);
	return fd;
}

int net_flags(const struct net *net)
{
	return net->style == NET_BLOCKING ? 0 : MSG_DONTWAIT;
}

bool net_retry(const struct net *net, int fd, short events, struct net_wait *wait)
{
	struct pollfd entry = { .fd = fd, .events = events };

	if (errno != EAGAIN)
		return errno == EINTR;

	int64_t now = clock_now();

	if (now >= wait->deadline)
		return false;
	if (!wait->spin_until)
		wait->spin_until = now + SPIN_NS;
	if (net->style == NET_NONBLOCKING && now < wait->spin_until)
		return true;
	return net->calls->poll(&entry, 1, deadline_left_ms(wait->deadline)) >= 0 || errno == EINTR;
}

/* A blocking call says EAGAIN only when the socket's own time-out has run out. */
static struct net_wait stream_wait(const struct net *net)
{
	return (struct net_wait){ .deadline = net->style == NET_BLOCKING ? DEADLINE_NOW
									 : DEADLINE_NEVER };
}

int net_send(const struct net *net, int fd, const void *data, size_t size)
{
	struct net_wait wait = stream_wait(net);

	for (size_t done = 0; done < size;) {
		ssize_t sent = net->calls->sendto(fd, (const char *)data + done, size - done,
						  net_flags(net) | MSG_NOSIGNAL, NULL, 0);

		if (sent >= 0) {
			done += sent;
			wait.spin_until = 0;
		} else if (!net_retry(net, fd, POLLOUT, &wait)) {
			return -1;
		}
	}
	return 0;
}

int net_receive(const struct net *net, int fd, void *data, size_t size)
{
	struct net_wait wait = stream_wait(net);

	for (size_t done = 0; done < size;) {
		ssize_t got = net->calls->recvfrom(fd, (char *)data + done, size - done,
						   net_flags(net), NULL, NULL);

		if (got > 0) {
			done += got;
			wait.spin_until = 0;
		} else if (got == 0) {
			errno = 0;
			return -1;
		} else if (!net_retry(net, fd, POLLIN, &wait)) {
			return -1;
		}
	}
	return 0;
}

const char *net_failure(void)
{
	if (errno == EAGAIN)
		return "the peer has gone silent";
	return errno ? strerror(errno) : "the peer closed the connection";
}
