// SPDX-License-Identifier: BSD-2-Clause
#include "moved.h"

void exchange_until_moved(struct pair pair)
{
	for (int64_t since = now_ms(); !is_on_rdma(pair.client) || !is_on_rdma(pair.server);) {
		keep_waiting(since, "the move");
		for (int i = 0; i < 8; i++)
			exchange(pair);
	}
}

struct pair moved_pair(void)
{
	struct pair pair = stream_pair();

	exchange_until_moved(pair);
	return pair;
}

void ask_until_moved(int fd)
{
	for (int64_t since = now_ms(); !is_on_rdma(fd);) {
		keep_waiting(since, "the move");
		send_text(fd, "?");
		expect_text(fd, "?");
	}
	send_text(fd, "!");
}

void echo_until_moved(int fd)
{
	char byte;

	while (must(read(fd, &byte, 1)) == 1 && byte == '?')
		send_text(fd, "?");
}
