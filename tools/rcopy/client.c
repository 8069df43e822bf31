// SPDX-License-Identifier: BSD-2-Clause
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "rcopy.h"
#include "sockets/measure.h"
#include "util/clock.h"

#define PROGRESS_INTERVAL_MS 200

struct copy {
	const struct net *net;
	const char *source, *destination;
	int file, fd;
	uint64_t size, sent;
	int64_t start;
	int64_t next_progress; /* DEADLINE_NEVER unless stderr is a terminal */
	struct rcopy_request request;
};

static void show_progress(struct copy *copy)
{
	if (deadline_left(copy->next_progress))
		return;

	double seconds = (double)(clock_now() - copy->start) / NS_PER_S;

	/* The cursor goes back to the start, so that an error takes the line over. */
	fprintf(stderr, "%3d%%  %s of %s, %s/s\033[K\r",
		(int)(100.0 * (double)copy->sent / (double)copy->size),
		measure_bytes(copy->sent).text, measure_bytes(copy->size).text,
		measure_bytes((uint64_t)((double)copy->sent / seconds)).text);
	copy->next_progress = deadline_after_ms(PROGRESS_INTERVAL_MS);
}

static void send_bytes(struct copy *copy, const void *data, size_t size)
{
	if (net_send(copy->net, copy->fd, data, size))
		die("cannot send to %s: %s", copy->net->query.server, net_failure());
}

static void send_request(struct copy *copy, enum rcopy_operation operation, uint32_t value,
			 size_t body_size)
{
	struct rcopy_header *header = &copy->request.header;

	*header = (struct rcopy_header){
		.operation = operation,
		.length = sizeof(*header) + body_size,
		.value = value,
		.id = header->id + 1,
	};
	send_bytes(copy, &copy->request, header->length);
}

static void await_reply(struct copy *copy, const char *action)
{
	const char *server = copy->net->query.server;
	struct rcopy_header reply;

	if (net_receive(copy->net, copy->fd, &reply, sizeof(reply)))
		die("no reply from %s: %s", server, net_failure());
	if (reply.version || reply.length != sizeof(reply) ||
	    reply.operation != (copy->request.header.operation | RCOPY_REPLY))
		die("%s does not answer as an rcopy server does", server);
	if (reply.value == EXDEV)
		die("%s cannot %s '%s': it is outside the server's directory", server, action,
		    copy->destination);
	if (reply.value)
		die("%s cannot %s '%s': %s", server, action, copy->destination,
		    strerror((int)reply.value));
}

static void send_contents(struct copy *copy)
{
	char *chunk = allocate(RCOPY_CHUNK, 1);

	copy->request.size = copy->size;
	send_request(copy, RCOPY_WRITE, 0, sizeof(copy->request.size));
	while (copy->sent < copy->size) {
		ssize_t got = read(copy->file, chunk, min(copy->size - copy->sent, RCOPY_CHUNK));

		if (got < 0)
			die_errno("cannot read '%s'", copy->source);
		if (!got)
			die("'%s' shrank while it was being copied", copy->source);
		send_bytes(copy, chunk, got);
		copy->sent += got;
		if (copy->sent == copy->size && copy->next_progress != DEADLINE_NEVER)
			copy->next_progress = DEADLINE_NOW;
		show_progress(copy);
	}
	if (copy->next_progress != DEADLINE_NEVER)
		fputc('\n', stderr);
	free(chunk);
	await_reply(copy, "write");
}

void rcopy_send(const struct net *net, const char *source, const char *destination)
{
	struct copy copy = { .net = net, .source = source, .destination = destination };
	struct stat status;
	char byte;

	/* Opening a FIFO would otherwise wait for a writer. */
	copy.file = open(source, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (copy.file < 0 || fstat(copy.file, &status))
		die_errno("cannot read '%s'", source);
	/* The size goes first, and the files of /proc claim to have none. */
	if (!S_ISREG(status.st_mode) || (!status.st_size && read(copy.file, &byte, 1)))
		die("'%s' is not a regular file", source);
	copy.size = status.st_size;
	copy.fd = net_connect(net);
	copy.start = clock_now();
	copy.next_progress = isatty(STDERR_FILENO) ? DEADLINE_NOW : DEADLINE_NEVER;

	snprintf(copy.request.path, sizeof(copy.request.path), "%s", destination);
	send_request(&copy, RCOPY_OPEN, status.st_mode, strlen(destination) / 8 * 8 + 8);
	await_reply(&copy, "create");
	/* Upstream's server fails an empty WRITE, and does well without one. */
	if (copy.size)
		send_contents(&copy);
	send_request(&copy, RCOPY_CLOSE, 0, 0);
	await_reply(&copy, "finish");

	double ns = (double)(clock_now() - copy.start);

	printf("%" PRIu64 " bytes in %.2f seconds = %.2f Gb/sec\n", copy.size, ns / NS_PER_S,
	       (double)copy.size * 8 / ns);
	rclose(copy.fd);
	close(copy.file);
}
