/* SPDX-License-Identifier: BSD-2-Clause */
/* From the addresses on a command line to socket addresses, and back to the "listening" line. */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>

#include "cli.h"

enum address_format {
	ADDRESS_NAME,
	ADDRESS_IP,
	ADDRESS_IPV6,
	ADDRESS_GID
};

struct address_query {
	const char *server; /* where to connect; NULL on the end that listens */
	const char *local;  /* where to listen or to connect from; NULL for any address */
	uint16_t port;
	enum address_format format;
	enum rdma_port_space port_space; /* 0 for RDMA_PS_TCP */
	enum ibv_qp_type qp_type;        /* 0 for the port space's usual type */
};

/* Rows for the options that most tools share. */
#define OPTION_SERVER CLI_OPTION('s', "ADDRESS", "be the client of the server at this address")
#define OPTION_LOCAL CLI_OPTION('b', "ADDRESS", "the local address (any)")
#define OPTION_FORMAT CLI_OPTION('f', "FORMAT", "what addresses are: name, ip, ipv6 or gid (name)")
#define OPTION_PORT(number) CLI_OPTION('p', "PORT", "the server's port; 0 picks one (" #number ")")

/* Stores -s, -b, -f or -p, just returned by cli_next(). Returns false for any other option. */
bool address_option(struct address_query *query, int key);

/*
 * Resolves @query or exits. A listener's address is in ai_src_addr. A client's destination is in
 * ai_dst_addr, and ai_src_addr may be NULL. Free the result with rdma_freeaddrinfo().
 */
struct rdma_addrinfo *address_resolve(const struct address_query *query);

/* Prints and flushes "listening on ADDRESS port N", the line that scripts wait for. */
void announce_listening(const struct sockaddr *address);
