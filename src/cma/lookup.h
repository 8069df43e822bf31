/* SPDX-License-Identifier: BSD-2-Clause */
/* Look-ups that end in an event, and the subnet administrator's services. */
#pragma once

#include "cma/id.h"

/* Refuses what RAI_SA cannot be combined with. */
int lookup_check_flags(const char *node, const char *service, const struct rdma_addrinfo *hints);

/* Refuses a locked id that cannot be sent an event from user space. */
int lookup_require_kernel(struct id *id);

/* Fetches the services that the kernel has found for a locked id. */
int lookup_collect_services(struct id *id);

/* Asks on each active InfiniBand port in turn, until a subnet knows @service. */
int lookup_on_any_port(const char *service, const struct rdma_addrinfo *hints,
		       struct rdma_addrinfo **result);
