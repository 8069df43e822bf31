// SPDX-License-Identifier: BSD-2-Clause
/* udaddy: datagrams to a server found through the connection manager, and as many back. */
#include "common/batch.h"

static const struct cli cli = {
	.usage = "udaddy [OPTION...]             the server\n"
		 "       udaddy -s ADDRESS [OPTION...]  the client\n\n"
		 "Sends unreliable datagrams each way, having found the server at port 7174.\n"
		 "Both ends need the same -c, -C and -S.",
	.options =
		(const struct cli_option[]){
			OPTION_SERVER,
			OPTION_LOCAL,
			OPTION_FORMAT,
			CLI_OPTION('P', "SPACE", "the port space by name: udp or ipoib (udp)"),
			OPTION_DATAGRAM_SPACE,
			OPTIONS_BATCH,
			OPTION_TOS,
			{ 0 },
		},
};

int main(int argc, char **argv)
{
	static const char *const spaces[] = { "udp", "ipoib", NULL };
	struct batch batch = { BATCH_DEFAULTS,
			       .query = { .port = 7174, .port_space = RDMA_PS_UDP } };
	int key;

	while ((key = cli_next(&cli, argc, argv))) {
		if (key == 'P')
			batch.query.port_space = cli_word(spaces) ? RDMA_PS_IPOIB : RDMA_PS_UDP;
		else if (key == 'p')
			batch.query.port_space = batch_datagram_space();
		else
			batch_option(&batch, key);
	}

	batch_open(&batch);
	if (!batch.listener)
		batch_send(&batch);
	batch_receive(&batch);
	if (batch.listener)
		batch_send(&batch);
	return batch_close(&batch);
}
