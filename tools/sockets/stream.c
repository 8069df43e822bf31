// SPDX-License-Identifier: BSD-2-Clause
#include "stream.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "util/clock.h"
#include "util/parse.h"

#define SYNC_SIZE ((size_t)16)
#define SIZE_LIMIT (1 << 30)
#define SERIES_FIRST 64
#define SERIES_LAST ((size_t)6 << 20)

void stream_option(struct stream *stream, int key)
{
	static const char *const all[] = { "all", NULL };

	if (key == 'S' && parse_word(optarg, all) == 0) {
		stream->every_size = true;
		return;
	}
	stream->custom |= key == 'I' || key == 'C' || key == 'S';
	if (key == 'I')
		stream->run.iterations = cli_number(1, INT32_MAX);
	else if (key == 'C')
		stream->run.count = cli_number(1, INT32_MAX);
	else if (key == 'S')
		stream->run.size = cli_size(1, SIZE_LIMIT);
	else if (key == 'i')
		stream->net.inline_size = cli_size(0, UINT16_MAX);
	else
		net_option(&stream->net, key);
}

const uint8_t *stream_next_counted(struct stream *stream, size_t size)
{
	const uint8_t *bytes = stream->pattern + stream->counters->sent;

	stream->counters->sent += size;
	return bytes;
}

bool stream_is_as_counted(const struct stream *stream, size_t size)
{
	return memcmp(stream->in, stream->pattern + stream->counters->received, size) == 0;
}

void stream_verify(struct stream *stream, size_t size)
{
	const uint8_t *expected = stream->pattern + stream->counters->received;

	if (!stream_is_as_counted(stream, size))
		for (size_t i = 0; i < size; i++)
			if (stream->in[i] != expected[i])
				die("verification failed: byte %zu of %zu is %u, not %u", i, size,
				    stream->in[i], expected[i]);
	stream->counters->received += size;
}

void stream_send(struct stream *stream, size_t size, bool counted)
{
	if (net_send(&stream->net, stream->fd,
		     counted ? stream_next_counted(stream, size) : stream->out, size))
		die("cannot send: %s", net_failure());
}

void stream_receive(struct stream *stream, size_t size, bool counted)
{
	if (net_receive(&stream->net, stream->fd, stream->in, size))
		die("cannot receive: %s", net_failure());
	if (counted)
		stream_verify(stream, size);
}

/* It keeps out of stream->in, which riostream's peer may already be writing to. */
void stream_synchronise(struct stream *stream, bool counted)
{
	uint8_t bytes[SYNC_SIZE];
	struct stream aside = *stream;

	aside.in = bytes;
	if (stream->net.query.server)
		stream_send(&aside, SYNC_SIZE, counted);
	stream_receive(&aside, SYNC_SIZE, counted);
	if (!stream->net.query.server)
		stream_send(&aside, SYNC_SIZE, counted);
}

static void make_run(struct stream *stream)
{
	const struct stream_method *method = stream->method;
	struct measure *run = &stream->run;
	uint64_t turns = 2 * (uint64_t)run->iterations;
	bool is_server = !stream->net.query.server;

	method->begin(stream);

	int64_t start = clock_now();

	for (uint64_t turn = 0; turn < turns; turn++)
		(turn % 2 == is_server ? method->send : method->receive)(stream, turn);
	run->elapsed_ns = clock_now() - start;
	run->transfers = turns * run->count;
	if (method->end)
		method->end(stream);
	measure_print(run);
}

enum series {
	SERIES_CUSTOM,
	SERIES_LATENCY,
	SERIES_BANDWIDTH
};

static void make_series(struct stream *stream, enum series series)
{
	bool latency = series == SERIES_LATENCY;

	if (series == SERIES_CUSTOM) {
		make_run(stream);
		return;
	}
	for (size_t size = SERIES_FIRST; size <= SERIES_LAST; size = measure_next_size(size)) {
		if (!stream->every_size && size != 64 && size != 1 << 12 && size != 1 << 16 &&
		    size != 1 << 20)
			continue;
		stream->run = (struct measure){
			.kind = latency ? "lat" : "bw",
			.size = size,
			.count = latency ? 1 : measure_transfers(size),
			.iterations = latency ? measure_transfers(size) : 1,
		};
		make_run(stream);
	}
}

/* Waits for the peer to end too. How it does that does not matter, if it has no more to say. */
static void finish_connection(struct stream *stream)
{
	uint8_t surplus;

	stream->net.calls->shutdown(stream->fd, SHUT_WR);
	if (net_receive(&stream->net, stream->fd, &surplus, 1) == 0)
		die("the peer sent more than expected; both ends need the same -I, -C and -S");
}

static void serve_in_child(struct stream *stream, enum series series)
{
	pid_t child = fork();
	int status;

	if (child < 0)
		die_errno("cannot fork");
	if (!child) {
		make_series(stream, series);
		finish_connection(stream);
		exit(cli_finish());
	}
	if (waitpid(child, &status, 0) < 0)
		die_errno("cannot wait for the child");
	if (WIFSIGNALED(status))
		die("the child was ended by signal %d", WTERMSIG(status));
	if (status)
		exit(EXIT_FAILURE);
}

static void use_connection(struct stream *stream, int listener, enum series series)
{
	stream->fd = listener < 0 ? net_connect(&stream->net) : net_accept(&stream->net, listener);
	if (series != SERIES_BANDWIDTH)
		measure_print_heading(true);
	if (listener >= 0 && stream->forks) {
		serve_in_child(stream, series);
	} else {
		make_series(stream, series);
		finish_connection(stream);
	}
	stream->net.calls->close(stream->fd);
}

static void make_buffers(struct stream *stream)
{
	size_t size = stream->custom ? max(stream->run.size, SYNC_SIZE) : SERIES_LAST;

	stream->in = allocate(size, 1);
	stream->out = allocate(size, 1);
	if (stream->verifies) {
		stream->pattern = allocate(size + 256, 1);
		for (size_t i = 0; i < size + 256; i++)
			stream->pattern[i] = i;
	}

	/* Shared, so that a forking server's second child counts on from its first. */
	stream->counters = mmap(NULL, sizeof(*stream->counters), PROT_READ | PROT_WRITE,
				MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (stream->counters == MAP_FAILED)
		die_errno("cannot allocate memory");
}

int stream_main(struct stream *stream)
{
	make_buffers(stream);

	int listener = stream->net.query.server ? -1 : net_serve(&stream->net);

	if (stream->custom) {
		use_connection(stream, listener, SERIES_CUSTOM);
	} else {
		use_connection(stream, listener, SERIES_LATENCY);
		use_connection(stream, listener, SERIES_BANDWIDTH);
	}
	if (listener >= 0)
		stream->net.calls->close(listener);
	munmap(stream->counters, sizeof(*stream->counters));
	free(stream->pattern);
	free(stream->out);
	free(stream->in);
	return cli_finish();
}
