// SPDX-License-Identifier: BSD-2-Clause
/* Usage: rsocket_client ADDRESS PORT. Passes its input through rsocket_server to its output. */
#include <err.h>
#include <netdb.h>
#include <rdma/rsocket.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *address;
	char data[4096];
	ssize_t size;

	if (argc != 3)
		errx(2, "usage: rsocket_client ADDRESS PORT");

	int error = getaddrinfo(argv[1], argv[2], &hints, &address);

	if (error)
		errx(1, "cannot look up %s: %s", argv[1], gai_strerror(error));

	int fd = rsocket(address->ai_family, SOCK_STREAM, 0);

	if (fd < 0 || rconnect(fd, address->ai_addr, address->ai_addrlen))
		err(1, "cannot connect");
	freeaddrinfo(address);

	while ((size = fread(data, 1, sizeof(data), stdin)) > 0) {
		if (rsend(fd, data, size, 0) != size)
			err(1, "cannot send");
		if (rrecv(fd, data, size, MSG_WAITALL) != size)
			errx(1, "the echo was cut short");
		fwrite(data, 1, size, stdout);
	}
	return rclose(fd) ? 1 : 0;
}
