// SPDX-License-Identifier: BSD-2-Clause
/* rstream: the latency and bandwidth of a stream. */
#include "stream.h"

#define KEEPALIVE_LIMIT 32767 /* TCP_KEEPIDLE's */

static const struct cli cli = {
	.usage =
		STREAM_USAGE("rstream", "Measures the latency and bandwidth of a stream rsocket.",
			     "  sockets      use the kernel's TCP\n"
			     "  nonblocking  wait by trying again (the default)\n"
			     "  async        wait in poll\n"
			     "  blocking     wait in send and receive\n"
			     "  fork         use the kernel's TCP, and serve from a child process\n"
			     "  resolve      find addresses and the route with rdma_getaddrinfo\n"
			     "  verify       check every byte"),
	.options =
		(const struct cli_option[]){
			OPTIONS_STREAM,
			CLI_OPTION('k', "SECONDS", "turn keepalive on, with this idle time"),
			CLI_OPTION('T', "MODE", "a mode; may be repeated"),
			{ 0 },
		},
};

static void begin(struct stream *stream)
{
	stream_synchronise(stream, stream->verifies);
}

static void send_turn(struct stream *stream, UNUSED uint64_t turn)
{
	for (uint32_t i = 0; i < stream->run.count; i++)
		stream_send(stream, stream->run.size, stream->verifies);
}

static void receive_turn(struct stream *stream, UNUSED uint64_t turn)
{
	for (uint32_t i = 0; i < stream->run.count; i++)
		stream_receive(stream, stream->run.size, stream->verifies);
}

int main(int argc, char **argv)
{
	static const char *const modes[] = { "sockets", "nonblocking", "async",  "blocking",
					     "fork",    "resolve",     "verify", NULL };
	static const struct stream_method method = { begin, send_turn, receive_turn, NULL };
	struct stream stream = { STREAM_DEFAULTS, .method = &method };
	int key;

	while ((key = cli_next(&cli, argc, argv))) {
		if (key == 'T') {
			int mode = net_mode(&stream.net, modes);

			stream.verifies |= mode == 'v';
			stream.forks |= mode == 'f';
		} else if (key == 'k') {
			stream.net.keepalive_seconds = cli_number(0, KEEPALIVE_LIMIT);
		} else {
			stream_option(&stream, key);
		}
	}
	/* An rsocket stays with the process that made it. */
	if (stream.forks)
		stream.net.calls = &net_kernel;
	return stream_main(&stream);
}
