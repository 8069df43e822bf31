/* SPDX-License-Identifier: BSD-2-Clause */
/* The ports of the whole fabric, by the kernel's rules. Everything here needs the engine's lock. */
#pragma once

#include <stdbool.h>

#include "soft/fabric/claim.h"
#include "util/sockaddr.h"

struct port_use {
	struct port_use *next;
	struct claim claim; /* Empty while nothing is held. */
};

struct port_request {
	unsigned int space;
	const struct sockaddr *address;
	bool family_only; /* A wildcard does not cover other families. */
	bool reusable;
};

/* Takes the address's port, or any if that is 0. Returns the port. */
int port_bind(struct port_use *use, const struct port_request *request);

/* Takes any port, on all addresses, for a connection. Returns the port. */
int port_borrow(struct port_use *use, unsigned int space);

/* Makes a port that @use already holds exclusive, and known to connecting processes. */
int port_listen(struct port_use *use, const struct port_request *request);

void port_release(struct port_use *use);

/* The node that seems to listen at @address, or 0. Only that node knows for sure. */
uint32_t port_find_node(unsigned int space, const struct sockaddr *address);

/* This process's listener for @address. */
struct port_use *port_find_listener(unsigned int space, const struct sockaddr *address);

void ports_forked(void);
