/* SPDX-License-Identifier: BSD-2-Clause */
/* The addresses of another process's TCP connections, from /proc. */
#pragma once

#include <sys/types.h>

#include "util/sockaddr.h"

struct tcp_entry {
	uint64_t inode;
	union sockaddr_any local;
	union sockaddr_any peer;
};

/* Starts as zeros. It keeps the connections of the network namespace that was last asked about. */
struct tcp_table {
	ino_t network;
	struct tcp_entry *entries;
	size_t count;
};

/* NULL unless @fd of @pid is a connected TCP socket. The entry is valid until the next call. */
const struct tcp_entry *tcp_table_find(struct tcp_table *table, pid_t pid, int fd);
void tcp_table_destroy(struct tcp_table *table);
