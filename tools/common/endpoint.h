/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One synchronous connection that carries a single message each way, for rdma_server, rdma_client
 * and their XRC counterparts. Every call succeeds, or exits with the cause.
 */
#pragma once

#include "address.h"

#define ENDPOINT_MESSAGE_SIZE 16

struct endpoint {
	struct rdma_cm_id *listener, *id;
	struct ibv_mr *mr;
	struct {
		uint8_t in[ENDPOINT_MESSAGE_SIZE], out[ENDPOINT_MESSAGE_SIZE];
	} buffer;
	uint32_t remote_srq; /* where an XRC message goes */
};

#define OPTION_ENDPOINT_SERVER CLI_OPTION('s', "ADDRESS", "the server's address (127.0.0.1)")
#define OPTION_ENDPOINT_TYPE CLI_OPTION('c', "TYPE", "r for a reliable connection, x for XRC (r)")

/* Stores -c or one of address_option()'s. @xrc is the QP type that this end has under XRC. */
void endpoint_option(struct address_query *query, int key, enum ibv_qp_type xrc);

/* Resolves the server, or listens and waits for a client; then makes the queues. */
void endpoint_open(struct endpoint *endpoint, const struct address_query *query);

/* Posts the receive, which must precede the connection. */
void endpoint_expect(struct endpoint *endpoint);

void endpoint_connect(struct endpoint *endpoint);
void endpoint_accept(struct endpoint *endpoint, struct rdma_conn_param *parameters);

/* These return when the message has passed. */
void endpoint_send(struct endpoint *endpoint);
void endpoint_receive(struct endpoint *endpoint);

/* Disconnects, frees everything, and returns the exit status. */
int endpoint_close(struct endpoint *endpoint);
