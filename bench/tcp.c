// SPDX-License-Identifier: BSD-2-Clause
/* The yardstick for the soft device: two processes on loopback TCP, both spinning. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "common/cli.h"
#include "util/clock.h"
#include "util/error.h"

static const struct cli cli = {
	.usage = "tcp [OPTION...]\n\n"
		 "Prints the median one-way latency in microseconds, or the bandwidth in GB/s.",
	.options =
		(const struct cli_option[]){
			CLI_OPTION('b', NULL, "measure bandwidth"),
			CLI_OPTION('n', "COUNT", "messages (100000)"),
			CLI_OPTION('s', "SIZE", "bytes in a message (64)"),
			{ 0 },
		},
};

static void move(int fd, char *data, size_t size, bool sending)
{
	while (size) {
		ssize_t moved = sending ? send(fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL)
					: recv(fd, data, size, MSG_DONTWAIT);

		if (moved == 0)
			die("the other end has gone");
		if (moved < 0 && errno != EAGAIN)
			die_errno("cannot transfer");
		data += max(moved, 0);
		size -= max(moved, 0);
	}
}

static void connect_pair(int fds[static 2])
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t size = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	int on = 1;

	fds[0] = socket(AF_INET, SOCK_STREAM, 0);
	if (listener < 0 || fds[0] < 0 || bind(listener, (struct sockaddr *)&address, size) ||
	    listen(listener, 1) || getsockname(listener, (struct sockaddr *)&address, &size) ||
	    connect(fds[0], (struct sockaddr *)&address, size))
		die_errno("cannot connect over loopback");
	fds[1] = accept(listener, NULL, NULL);
	close(listener);
	for (int i = 0; i < 2; i++)
		if (fds[i] < 0 || setsockopt(fds[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
			die_errno("cannot set the connection up");
}

static int compare(const void *a, const void *b)
{
	return (*(const int64_t *)a > *(const int64_t *)b) -
	       (*(const int64_t *)a < *(const int64_t *)b);
}

/* Each message is answered; for bandwidth only the last. Returns the figure to print. */
static double exchange(int fd, bool starts, bool bandwidth, size_t count, size_t size)
{
	int64_t *times = allocate(count, sizeof(*times));
	char *data = allocate(size, 1);
	int64_t start = clock_now();

	memset(data, 1, size);
	for (size_t i = 0; i < count; i++) {
		times[i] = -clock_now();
		move(fd, data, size, starts);
		if (!bandwidth || i == count - 1)
			move(fd, data, size, !starts);
		times[i] += clock_now();
	}

	double rate = (double)count * (double)size / (double)(clock_now() - start);

	qsort(times, count, sizeof(*times), compare);

	int64_t median = times[count / 2];

	free(times);
	free(data);
	return bandwidth ? rate : (double)median / 2 / NS_PER_US;
}

int main(int argc, char **argv)
{
	bool bandwidth = false;
	size_t count = 100000;
	size_t size = 64;
	int fds[2];

	for (int key; (key = cli_next(&cli, argc, argv));) {
		if (key == 'b')
			bandwidth = true;
		else if (key == 'n')
			count = cli_number(1, 1 << 26);
		else
			size = cli_size(1, 1 << 30);
	}
	connect_pair(fds);

	pid_t child = fork();

	if (child < 0)
		die_errno("cannot start the other end");
	close(fds[child != 0]);

	double figure = exchange(fds[child == 0], child != 0, bandwidth, count, size);

	if (child) {
		waitpid(child, NULL, 0);
		printf("%.3f\n", figure);
	}
	return cli_finish();
}
