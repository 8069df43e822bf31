// SPDX-License-Identifier: BSD-2-Clause
/* rdma_server: answers one message from rdma_client. */
#include "common/endpoint.h"

static const struct cli cli = {
	.usage = "rdma_server [OPTION...]\n\nAccepts one rdma_client, and answers its message.",
	.options =
		(const struct cli_option[]){
			CLI_OPTION('s', "ADDRESS", "the address to listen on (0.0.0.0)"),
			OPTION_PORT(7471),
			{ 0 },
		},
};

int main(int argc, char **argv)
{
	struct address_query query = { .local = "0.0.0.0", .port = 7471 };
	struct endpoint endpoint;
	int key;

	while ((key = cli_next(&cli, argc, argv)))
		address_option(&query, key == 's' ? 'b' : key);

	endpoint_open(&endpoint, &query);
	endpoint_expect(&endpoint);
	endpoint_accept(&endpoint, NULL);
	endpoint_receive(&endpoint);
	endpoint_send(&endpoint);
	return endpoint_close(&endpoint);
}
