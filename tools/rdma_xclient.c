// SPDX-License-Identifier: BSD-2-Clause
/* rdma_xclient: sends one message to rdma_xserver, over RC or XRC. */
#include <string.h>

#include "common/endpoint.h"

static const struct cli cli = {
	.usage = "rdma_xclient [OPTION...]\n\nSends a message to rdma_xserver.",
	.options =
		(const struct cli_option[]){
			OPTION_ENDPOINT_SERVER,
			OPTION_PORT(7471),
			OPTION_ENDPOINT_TYPE,
			{ 0 },
		},
};

static uint32_t remote_srq(const struct rdma_conn_param *reply)
{
	uint32_t number;

	if (reply->private_data_len < sizeof(number))
		die("the other end is not rdma_xserver: it named no shared receive queue");
	memcpy(&number, reply->private_data, sizeof(number));
	return be32toh(number);
}

int main(int argc, char **argv)
{
	struct address_query query = { .server = "127.0.0.1", .port = 7471 };
	struct endpoint endpoint;
	int key;

	while ((key = cli_next(&cli, argc, argv)))
		endpoint_option(&query, key, IBV_QPT_XRC_SEND);

	endpoint_open(&endpoint, &query);
	endpoint_connect(&endpoint);
	if (query.qp_type == IBV_QPT_XRC_SEND)
		endpoint.remote_srq = remote_srq(&endpoint.id->event->param.conn);
	endpoint_send(&endpoint);
	return endpoint_close(&endpoint);
}
