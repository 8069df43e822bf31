// SPDX-License-Identifier: BSD-2-Clause
/* A thread serves each client, so that one that stalls holds up no other. */
#include <fcntl.h>
#include <inttypes.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>

#include "rcopy.h"
#include "upload.h"
#include "util/sockaddr.h"

/* Further clients wait for a place. */
#define CLIENT_LIMIT 64
#define SILENCE_SECONDS 60

struct client {
	atomic_bool busy;
	int fd;
	struct sockaddr_text name;
	struct upload upload;
	uint64_t received;
	char path[PATH_MAX];
};

static const struct net *net;
static int root;
static struct client clients[CLIENT_LIMIT];
static sem_t places;

/* Each of these gives the outcome to reply with; -ECONNABORTED ends the connection instead. */

static int drop(struct client *client, const char *cause)
{
	complain("%s: %s", client->name.text, cause);
	return -ECONNABORTED;
}

static int receive(struct client *client, void *data, size_t size)
{
	return net_receive(net, client->fd, data, size) ? drop(client, net_failure()) : 0;
}

static int handle_open(struct client *client, const struct rcopy_request *request, size_t size)
{
	if (!memchr(request->path, '\0', size))
		return drop(client, "its path has no end");
	upload_discard(&client->upload);
	memcpy(client->path, request->path, size);
	client->received = 0;
	return upload_open(&client->upload, root, client->path, request->header.value);
}

/* The client listens only once it has sent everything, so a failure must not stop the reading. */
static int handle_write(struct client *client, uint64_t size)
{
	int error = client->upload.open ? 0 : -EBADF;
	char *chunk = allocate(RCOPY_CHUNK, 1);

	for (uint64_t left = size; left && error != -ECONNABORTED;) {
		size_t part = min(left, RCOPY_CHUNK);

		error = receive(client, chunk, part) ?: error;
		if (!error)
			error = upload_write(&client->upload, chunk, part);
		left -= part;
	}
	free(chunk);
	client->received += size;
	if (error)
		upload_discard(&client->upload);
	return error;
}

static int handle_close(struct client *client)
{
	int error = client->upload.open ? upload_commit(&client->upload) : -EBADF;

	if (!error)
		complain("%s: received '%s', %" PRIu64 " bytes", client->name.text, client->path,
			 client->received);
	return error;
}

static int handle_request(struct client *client, struct rcopy_request *request)
{
	const struct rcopy_header *header = &request->header;
	size_t size = header->length - sizeof(*header);

	if (header->version || header->length < sizeof(*header) || size > sizeof(request->path))
		return drop(client, "it does not speak rcopy's protocol");
	if (receive(client, request->path, size))
		return -ECONNABORTED;
	if (header->operation == RCOPY_OPEN)
		return handle_open(client, request, size);
	if (header->operation == RCOPY_WRITE && size == sizeof(request->size))
		return handle_write(client, request->size);
	if (header->operation == RCOPY_CLOSE)
		return handle_close(client);
	return drop(client, "it made a request that rcopy does not have");
}

static void converse(struct client *client)
{
	struct rcopy_request request;
	struct rcopy_header *header = &request.header;

	while (net_receive(net, client->fd, header, sizeof(*header)) == 0) {
		int error = handle_request(client, &request);

		if (error == -ECONNABORTED)
			return;
		if (error)
			complain("%s: refused '%s': %s", client->name.text, client->path,
				 error == -EXDEV ? "it is outside the directory"
						 : strerror(-error));
		header->operation |= RCOPY_REPLY;
		header->length = sizeof(*header);
		header->value = -error;
		if (net_send(net, client->fd, header, sizeof(*header)))
			break;
	}
	if (client->upload.open)
		drop(client, net_failure());
}

static void release(struct client *client)
{
	upload_discard(&client->upload);
	rclose(client->fd);
	client->busy = false;
	sem_post(&places);
}

static void *serve_client(void *arg)
{
	const struct timeval silence = { .tv_sec = SILENCE_SECONDS };
	struct client *client = arg;

	rsetsockopt(client->fd, SOL_SOCKET, SO_RCVTIMEO, &silence, sizeof(silence));
	rsetsockopt(client->fd, SOL_SOCKET, SO_SNDTIMEO, &silence, sizeof(silence));
	converse(client);
	release(client);
	return NULL;
}

static void admit(int listener)
{
	struct client *client = clients;
	union sockaddr_any address = { .ib = { 0 } };
	socklen_t size = sizeof(address);
	pthread_t thread;

	while (sem_wait(&places))
		;
	while (client->busy)
		client++;
	client->fd = net_accept(net, listener);
	client->busy = true;
	client->path[0] = '\0';
	rgetpeername(client->fd, &address.sa, &size);
	client->name = sockaddr_format(&address.sa);

	int error = pthread_create(&thread, NULL, serve_client, client);

	if (error) {
		drop(client, strerror(error));
		release(client);
		return;
	}
	pthread_detach(thread);
}

static void discard_uploads_and_die(int signal)
{
	for (size_t i = 0; i < CLIENT_LIMIT; i++)
		upload_discard(&clients[i].upload);
	raise(signal);
}

static void handle_signals(void)
{
	static const int fatal[] = { SIGHUP, SIGINT, SIGTERM };
	struct sigaction action = { .sa_handler = discard_uploads_and_die,
				    .sa_flags = SA_RESETHAND };
	struct sigaction before;

	/* What nohup has set to be ignored stays so. */
	for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
		if (!sigaction(fatal[i], NULL, &before) && before.sa_handler != SIG_IGN)
			sigaction(fatal[i], &action, NULL);
	/* A file that is too large is one client's failure. */
	signal(SIGXFSZ, SIG_IGN);
}

void rcopy_serve(const struct net *settings, const char *directory)
{
	net = settings;
	root = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (root < 0)
		die_errno("cannot use the directory '%s'", directory);
	sem_init(&places, 0, CLIENT_LIMIT);
	handle_signals();

	int listener = net_serve(net);

	for (;;)
		admit(listener);
}
