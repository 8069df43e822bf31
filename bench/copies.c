// SPDX-License-Identifier: BSD-2-Clause
/* The most that bytes can do between two processes: no headers, keys, checks or completions. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "must.h"
#include "util/clock.h"

#define MESSAGE_SIZE 65536
#define SLOTS 64
/* A pipe is locked while it is read, so the writer needs others. */
#define PIPES 4

static const struct cli cli = {
	.usage =
		"copies [-p] [-n COUNT]\n\n"
		"Moves 64 KiB messages into another process's buffer, through a shared ring as the\n"
		"soft device does. Prints gigabytes a second.",
	.options =
		(const struct cli_option[]){
			CLI_OPTION('p', NULL,
				   "copy once, in the kernel, from pages lent to a pipe"),
			CLI_OPTION('n', "COUNT", "messages (50000)"),
			{ 0 },
		},
};

static struct ring {
	_Alignas(128) atomic_size_t produced;
	_Alignas(128) atomic_size_t consumed;
	_Alignas(4096) char slots[SLOTS][MESSAGE_SIZE];
} * ring;

static _Alignas(4096) char buffer[MESSAGE_SIZE];
/* Not a constant, so that the C library's copy is used and not the compiler's. */
static volatile size_t message_size = MESSAGE_SIZE;
static int pipes[PIPES][2];
static bool by_pipe;

static void produce(size_t number)
{
	while (number - ring->consumed >= SLOTS)
		cpu_relax();
	if (!by_pipe)
		memcpy(ring->slots[number % SLOTS], buffer, message_size);
	else if (vmsplice(pipes[number % PIPES][1], &(struct iovec){ buffer, MESSAGE_SIZE }, 1,
			  0) != MESSAGE_SIZE)
		die_errno("cannot lend a whole message");
	ring->produced++;
}

static void consume(size_t number)
{
	while (ring->produced == number)
		cpu_relax();
	if (!by_pipe)
		memcpy(buffer, ring->slots[number % SLOTS], message_size);
	else
		MUST(read(pipes[number % PIPES][0], buffer, MESSAGE_SIZE));
	ring->consumed++;
}

int main(int argc, char **argv)
{
	size_t count = 50000;

	for (int key; (key = cli_next(&cli, argc, argv));) {
		if (key == 'p')
			by_pipe = true;
		else
			count = cli_number(1, INT32_MAX);
	}
	ring = mmap(NULL, sizeof(*ring), PROT_READ | PROT_WRITE,
		    MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	if (ring == MAP_FAILED)
		die_errno("cannot map the ring");
	for (int i = 0; i < PIPES; i++) {
		MUST(pipe(pipes[i]));
		MUST(fcntl(pipes[i][0], F_SETPIPE_SZ, SLOTS / PIPES * MESSAGE_SIZE));
	}

	pid_t consumer = MUST(fork());
	int64_t began = clock_now();

	memset(buffer, 1, sizeof(buffer));
	for (size_t i = 0; i < count; i++)
		(consumer ? produce : consume)(i);
	if (!consumer)
		return EXIT_SUCCESS;
	MUST(wait(NULL));
	printf("%.2f\n", (double)count * MESSAGE_SIZE / (double)(clock_now() - began));
	return cli_finish();
}
