/* SPDX-License-Identifier: BSD-2-Clause */
/* The processes of one run, which find each other and keep in step through a TCP controller. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#define TEAM_MAX 1000

/* The bytes that are exchanged at each round's barriers. */
enum barrier {
	BARRIER_PREPARE = 0,
	BARRIER_CONNECT = 7,
	BARRIER_DISCONNECT = 12,
	BARRIER_END = 14
};

/* A team of all zeroes is a lone client, whose barriers do nothing. */
struct team {
	bool is_root;
	int *sockets; /* the root's to all the others, or another's to the root */
	uint32_t socket_count;
	struct sockaddr_storage *listeners;
	uint32_t listener_count, connector_count;
};

/* Becomes the root or connects to it, and waits for all. @listener is NULL for a connector. */
void team_join(struct team *team, const struct sockaddr *listener);
void team_barrier(const struct team *team, enum barrier barrier);

/* Exits if another process of the team has. */
void team_check(const struct team *team);
void team_leave(struct team *team);
