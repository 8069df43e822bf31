// SPDX-License-Identifier: BSD-2-Clause
/* rdma_client: sends one message to rdma_server, and waits for the answer. */
#include "common/endpoint.h"

static const struct cli cli = {
	.usage =
		"rdma_client [OPTION...]\n\nSends a message to rdma_server, and waits for its answer.",
	.options = (const struct cli_option[]){ OPTION_ENDPOINT_SERVER, OPTION_PORT(7471), { 0 } },
};

int main(int argc, char **argv)
{
	struct address_query query = { .server = "127.0.0.1", .port = 7471 };
	struct endpoint endpoint;
	int key;

	while ((key = cli_next(&cli, argc, argv)))
		address_option(&query, key);

	endpoint_open(&endpoint, &query);
	endpoint_expect(&endpoint);
	endpoint_connect(&endpoint);
	endpoint_send(&endpoint);
	endpoint_receive(&endpoint);
	return endpoint_close(&endpoint);
}
