/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What rstream and riostream have in common: their options, connections and runs. In each iteration
 * of a run the client has a turn at sending, and then the server. Failures exit with the cause.
 */
#pragma once

#include "measure.h"
#include "net.h"

/* With verification, the bytes in each direction count upward, modulo 256, for good. */
struct stream_counters {
	uint8_t sent, received;
};

struct stream {
	struct net net;
	const struct stream_method *method;
	bool verifies, forks, every_size, custom;
	struct measure run; /* the run in hand */

	int fd;
	struct stream_counters *counters;
	uint8_t *pattern; /* 0, 1, 2 and so on, for 256 bytes more than the largest transfer */
	uint8_t *in, *out;
};

/* How the bytes of a run travel. Turns are counted from 0, both ends' together. */
struct stream_method {
	void (*begin)(struct stream *stream);
	void (*send)(struct stream *stream, uint64_t turn);
	void (*receive)(struct stream *stream, uint64_t turn);
	void (*end)(struct stream *stream); /* may be NULL */
};

#define STREAM_DEFAULTS                                                                \
	.net = { NET_DEFAULTS(SOCK_STREAM, 7471), .buffer_size = NET_BUFFER_DEFAULT }, \
	.run = { .size = 1000, .count = 1000, .iterations = 1 }

#define STREAM_USAGE(name, purpose, modes)                                                    \
	name " [OPTION...]             the server\n"                                          \
	     "       " name " -s ADDRESS [OPTION...]  the client\n\n" purpose "\n"            \
	     "With -I, -C or a number for -S it makes one run; else a series, over several\n" \
	     "sizes. Both ends need the same -I, -C, -S and -T verify.\n\n"                   \
	     "Modes, each a word or its first letter:\n" modes

#define OPTIONS_STREAM                                                                 \
	OPTION_SERVER, OPTION_LOCAL, OPTION_FORMAT, OPTION_PORT(7471), OPTION_BUFFER,  \
		CLI_OPTION('i', "SIZE", "the largest inline send (64)"),               \
		CLI_OPTION('I', "COUNT", "iterations (1)"),                            \
		CLI_OPTION('C', "COUNT", "transfers each way in an iteration (1000)"), \
		CLI_OPTION('S', "SIZE",                                                \
			   "bytes in a transfer, or 'all' for a longer series (1000)")

/* Stores one of OPTIONS_STREAM, just returned by cli_next(). */
void stream_option(struct stream *stream, int key);

/* Makes the connections and the runs, and returns the exit status. */
int stream_main(struct stream *stream);

/* Move @size bytes over the stream; if @counted, they are the next of that direction's counter. */
void stream_send(struct stream *stream, size_t size, bool counted);
void stream_receive(struct stream *stream, size_t size, bool counted);

/* The exchange that starts a run at both ends together. */
void stream_synchronise(struct stream *stream, bool counted);

/* The next @size bytes to send, and the check of the next @size in stream->in. */
const uint8_t *stream_next_counted(struct stream *stream, size_t size);
bool stream_is_as_counted(const struct stream *stream, size_t size);
void stream_verify(struct stream *stream, size_t size);
