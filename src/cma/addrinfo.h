/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns hosts and services into lists of struct rdma_addrinfo. */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

#include "util/sockaddr.h"

static inline void *duplicate(const void *bytes, size_t size)
{
	void *copy = malloc(size);

	return copy ? memcpy(copy, bytes, size) : NULL;
}

/*
 * Asks the system's resolver, and then ibacm. Gives 0 or a negative errno; *@eai_code is
 * getaddrinfo()'s code if that is what failed, and else stays as it is.
 */
int addrinfo_resolve(const char *node, const char *service, const struct rdma_addrinfo *hints,
		     struct rdma_addrinfo **result, int *eai_code);

/* A result with the role and types of @model, and copies of the addresses that are not NULL. */
struct rdma_addrinfo *addrinfo_new(const struct rdma_addrinfo *model, const struct sockaddr *source,
				   const struct sockaddr *destination);

/* An AF_IB address in the default partition. Port 0 leaves the choice of a port to the kernel. */
union sockaddr_any addrinfo_ib_address(const void *gid, int port_space, in_port_t port);
