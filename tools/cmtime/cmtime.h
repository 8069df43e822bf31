/* SPDX-License-Identifier: BSD-2-Clause */
/* cmtime's options, and its plain server. */
#pragma once

#include "common/address.h"

struct options {
	struct address_query query; /* .port is the controller's if there is one */
	const char *controller;
	uint32_t connections; /* between one connector and one listener */
	uint32_t peers, threads, retries, timeout_ms;
	uint32_t first_qpn, qp_delay_us;
	bool listens, simulates, tcp;
};

extern struct options options;

/* Serves clients that have no controller, without end. */
_Noreturn void serve(const struct rdma_addrinfo *address);
