// SPDX-License-Identifier: BSD-2-Clause
/* rdma_xserver: takes one message from rdma_xclient, over RC or XRC. */
#include <errno.h>

#include "common/endpoint.h"

static const struct cli cli = {
	.usage = "rdma_xserver [OPTION...]\n\nAccepts one rdma_xclient, and takes its message.",
	.options = (const struct cli_option[]){ OPTION_PORT(7471), OPTION_ENDPOINT_TYPE, { 0 } },
};

/* The reply to the connection request tells the client which shared receive queue to write to. */
static void accept_client(struct endpoint *endpoint)
{
	uint32_t number = 0;
	struct rdma_conn_param parameters = { .private_data = &number,
					      .private_data_len = sizeof(number) };

	if (endpoint->id->srq && (errno = ibv_get_srq_num(endpoint->id->srq, &number)))
		die_errno("cannot learn the number of the shared receive queue");
	number = htobe32(number);
	endpoint_accept(endpoint, &parameters);
}

int main(int argc, char **argv)
{
	struct address_query query = { .port = 7471 };
	struct endpoint endpoint;
	int key;

	while ((key = cli_next(&cli, argc, argv)))
		endpoint_option(&query, key, IBV_QPT_XRC_RECV);

	endpoint_open(&endpoint, &query);
	endpoint_expect(&endpoint);
	accept_client(&endpoint);
	endpoint_receive(&endpoint);
	return endpoint_close(&endpoint);
}
