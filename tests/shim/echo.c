// SPDX-License-Identifier: BSD-2-Clause
/*
 * Usage: echo serve|fork|brief|tell|ask|ask-nonblocking ADDRESS PORT
 *
 * An echo server for one client, or with a child for each; and a client that sends its input in
 * pieces and, if it asks, prints the answers. Or both ends of one brief connection for each byte of
 * its input. It keeps to the few calls that upstream's shim knows.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "need.h"

static char piece[16384];

static void write_all(int fd, size_t size)
{
	for (size_t done = 0; done < size;)
		done += need(write(fd, piece + done, size - done));
}

static void echo(int fd)
{
	for (size_t size; (size = need(read(fd, piece, sizeof(piece))));)
		write_all(fd, size);
	need(close(fd));
}

static void serve(int listener, const struct sockaddr_in *address, int forks)
{
	need(bind(listener, (const struct sockaddr *)address, sizeof(*address)));
	need(listen(listener, 4));
	do {
		int fd = need(accept(listener, NULL, NULL));

		if (!forks || need(fork()) == 0) {
			echo(fd);
			return;
		}
		need(close(fd));
	} while (forks);
}

static void call_itself(int listener, const struct sockaddr_in *address)
{
	need(bind(listener, (const struct sockaddr *)address, sizeof(*address)));
	need(listen(listener, 1));
	while (need(read(STDIN_FILENO, piece, 1))) {
		int client = need(socket(AF_INET, SOCK_STREAM, 0));

		need(connect(client, (const struct sockaddr *)address, sizeof(*address)));
		write_all(client, 1);
		need(shutdown(client, SHUT_WR));
		echo(need(accept(listener, NULL, NULL)));
		need(read(client, piece, 1));
		need(close(client));
	}
}

static void connect_without_blocking(int fd, const struct sockaddr_in *address)
{
	struct pollfd entry = { .fd = fd, .events = POLLOUT };
	socklen_t size = sizeof(int);
	int error = 0;

	need(fcntl(fd, F_SETFL, O_NONBLOCK));
	if (connect(fd, (const struct sockaddr *)address, sizeof(*address)) != 0) {
		need(errno == EINPROGRESS ? poll(&entry, 1, -1) : -1);
		need(getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size));
	}
	if (error)
		errx(2, "connect: %s", strerror(error));
	need(fcntl(fd, F_SETFL, 0));
}

static void ask(int fd)
{
	for (size_t size; (size = need(read(STDIN_FILENO, piece, sizeof(piece))));) {
		write_all(fd, size);
		for (size_t done = 0, length; done < size; done += length) {
			length = need(read(fd, piece + done, size - done));
			if (!length)
				errx(2, "the answer ends early");
		}
		write_all(STDOUT_FILENO, size);
	}
	need(close(fd));
}

static void tell(int fd)
{
	for (size_t size; (size = need(read(STDIN_FILENO, piece, sizeof(piece))));)
		write_all(fd, size);
	need(close(fd));
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET };

	if (argc != 4 || inet_pton(AF_INET, argv[2], &address.sin_addr) != 1)
		errx(2, "usage: echo serve|fork|brief|tell|ask|ask-nonblocking ADDRESS PORT");
	address.sin_port = htons((uint16_t)strtoul(argv[3], NULL, 10));

	int fd = need(socket(AF_INET, SOCK_STREAM, 0));

	if (argv[1][0] == 's' || argv[1][0] == 'f') {
		serve(fd, &address, argv[1][0] == 'f');
		return 0;
	}
	if (argv[1][0] == 'b') {
		call_itself(fd, &address);
		return 0;
	}
	if (strcmp(argv[1], "ask-nonblocking") != 0)
		need(connect(fd, (struct sockaddr *)&address, sizeof(address)));
	else
		connect_without_blocking(fd, &address);
	(argv[1][0] == 't' ? tell : ask)(fd);
	return 0;
}
