/* SPDX-License-Identifier: BSD-2-Clause */
/* Sockets as the tools want them: rsockets or the kernel's, opened and waited on as asked. */
#pragma once

#include <rdma/rsocket.h>

#include "common/address.h"

/* The calls that both kinds of socket have. */
struct net_calls {
	int (*socket)(int domain, int type, int protocol);
	int (*bind)(int fd, const struct sockaddr *address, socklen_t size);
	int (*listen)(int fd, int backlog);
	int (*accept)(int fd, struct sockaddr *address, socklen_t *size);
	int (*connect)(int fd, const struct sockaddr *address, socklen_t size);
	int (*shutdown)(int fd, int how);
	int (*close)(int fd);
	int (*getsockname)(int fd, struct sockaddr *address, socklen_t *size);
	int (*setsockopt)(int fd, int level, int name, const void *value, socklen_t size);
	int (*poll)(struct pollfd *fds, nfds_t count, int timeout_ms);
	ssize_t (*sendto)(int fd, const void *data, size_t size, int flags,
			  const struct sockaddr *to, socklen_t to_size);
	ssize_t (*recvfrom)(int fd, void *data, size_t size, int flags, struct sockaddr *from,
			    socklen_t *from_size);
};

extern const struct net_calls net_rsockets, net_kernel;

enum net_style {
	NET_NONBLOCKING, /* Try again at once, and sleep only when that has long been in vain. */
	NET_ASYNC,       /* Sleep in poll. */
	NET_BLOCKING,    /* Sleep in the call itself. */
};

struct net {
	const struct net_calls *calls;
	struct address_query query;
	int type; /* SOCK_STREAM or SOCK_DGRAM */
	enum net_style style;
	bool rdma_resolves; /* rdma_getaddrinfo(), rather than getaddrinfo() */
	bool serves_many;   /* so a shortage at one accept is waited out */

	/* Zero leaves each of these alone. */
	int buffer_size, keepalive_seconds, mappings;
	int inline_size; /* negative to leave it alone */
};

#define NET_DEFAULTS(socket_type, default_port)                                      \
	.calls = &net_rsockets, .type = (socket_type), .query.port = (default_port), \
	.inline_size = -1

#define NET_BUFFER_DEFAULT (512 * 1024)
#define OPTION_BUFFER CLI_OPTION('B', "SIZE", "socket buffers; 0 leaves them to grow (512k)")

/* Stores -B or one of address_option()'s, just returned by cli_next(). */
void net_option(struct net *net, int key);

/*
 * Stores -T, which is one of the NULL-terminated @modes or its first letter. Returns that letter,
 * having acted on it if it is s, a, b, n or r.
 */
int net_mode(struct net *net, const char *const *modes);

/* These three succeed, or exit with the cause. The first prints the "listening" line. */
int net_serve(const struct net *net);
int net_accept(const struct net *net, int listener);
int net_connect(const struct net *net);

/* The flags for a send or receive. */
int net_flags(const struct net *net);

/* The time that a series of attempts may take. Zero @spin_until whenever one gets anywhere. */
struct net_wait {
	int64_t deadline;
	int64_t spin_until;
};

/* After a call has failed: waits if that can help, and says whether to call again. Keeps errno. */
bool net_retry(const struct net *net, int fd, short events, struct net_wait *wait);

/* Move all of @size bytes on a stream. They return 0, or -1 with errno: 0 if the stream ended. */
int net_send(const struct net *net, int fd, const void *data, size_t size);
int net_receive(const struct net *net, int fd, void *data, size_t size);

/* Why one of those two failed. */
const char *net_failure(void);
