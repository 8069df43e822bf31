// SPDX-License-Identifier: BSD-2-Clause
/* What connections cost. It is both ends, in two processes, and runs on any librdmacm. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/rsocket.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "must.h"
#include "util/clock.h"
#include "util/sockaddr.h"

#define EPOLL_ROUNDS 100000

static const struct cli cli = {
	.usage =
		"connections -w WORK -a ADDRESS [-n COUNT]\n\n"
		"  cm       connects and closes with rdma_cm; prints connections a second\n"
		"  rsocket  the same with rsockets, and one byte each way\n"
		"  tcp      the same with the kernel's sockets\n"
		"  idle     keeps rsockets open; prints KiB pinned, KiB resident and microseconds for each\n"
		"  epoll    keeps one of them busy; prints microseconds for a round trip",
	.options =
		(const struct cli_option[]){
			CLI_OPTION('w', "WORK", "what to measure"),
			CLI_OPTION('a', "ADDRESS", "an IPv4 address of this machine"),
			CLI_OPTION('n', "COUNT", "connections (100)"),
			{ 0 },
		},
};

struct calls {
	int (*socket)(int domain, int type, int protocol);
	int (*bind)(int fd, const struct sockaddr *address, socklen_t size);
	int (*listen)(int fd, int backlog);
	int (*accept)(int fd, struct sockaddr *address, socklen_t *size);
	int (*connect)(int fd, const struct sockaddr *address, socklen_t size);
	int (*getsockname)(int fd, struct sockaddr *address, socklen_t *size);
	ssize_t (*read)(int fd, void *data, size_t size);
	ssize_t (*write)(int fd, const void *data, size_t size);
	int (*close)(int fd);
};

static struct calls use = { rsocket,      rbind, rlisten, raccept, rconnect,
			    rgetsockname, rread, rwrite,  rclose };
static union sockaddr_any address = { .in.sin_family = AF_INET };
static size_t count = 100;
/* The server tells the client its port here. */
static int port_pipe[2];

static void announce(in_port_t port)
{
	MUST(write(port_pipe[1], &port, sizeof(port)));
}

static void print_rate(int64_t began)
{
	printf("%.1f\n", (double)count * NS_PER_S / (double)(clock_now() - began));
}

/* rdma_cm, with one channel and one completion queue for all connections. */

static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	MUST(rdma_get_cm_event(channel, &event));
	if (event->event != type)
		die("got %s, not %s", rdma_event_str(event->event), rdma_event_str(type));

	struct rdma_cm_id *id = event->id;

	rdma_ack_cm_event(event);
	return id;
}

static void create_qp(struct rdma_cm_id *id)
{
	static struct ibv_cq *cq;

	cq = cq ?: ibv_create_cq(id->verbs, 16, NULL, NULL, 0);
	if (!cq)
		die_errno("cannot create a completion queue");

	struct ibv_qp_init_attr attributes = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 }
	};

	MUST(rdma_create_qp(id, NULL, &attributes));
}

static void destroy(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_id(id);
}

static struct rdma_event_channel *open_channel(void)
{
	return rdma_create_event_channel() ?: (die_errno("cannot open a channel"), NULL);
}

static void cm_server(void)
{
	struct rdma_event_channel *channel = open_channel();
	struct rdma_cm_id *listener;

	MUST(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	MUST(rdma_bind_addr(listener, &address.sa));
	MUST(rdma_listen(listener, 1));
	announce(rdma_get_src_port(listener));
	for (size_t i = 0; i < count; i++) {
		struct rdma_cm_id *id = await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);

		create_qp(id);
		MUST(rdma_accept(id, NULL));
		await(channel, RDMA_CM_EVENT_ESTABLISHED);
		await(channel, RDMA_CM_EVENT_DISCONNECTED);
		destroy(id);
	}
}

static void cm_client(void)
{
	struct rdma_event_channel *channel = open_channel();
	int64_t began = clock_now();

	for (size_t i = 0; i < count; i++) {
		struct rdma_cm_id *id;

		MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
		MUST(rdma_resolve_addr(id, NULL, &address.sa, 2000));
		await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
		MUST(rdma_resolve_route(id, 2000));
		await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
		create_qp(id);
		MUST(rdma_connect(id, NULL));
		await(channel, RDMA_CM_EVENT_ESTABLISHED);
		MUST(rdma_disconnect(id));
		await(channel, RDMA_CM_EVENT_DISCONNECTED);
		destroy(id);
	}
	print_rate(began);
}

/* Sockets. */

static int listen_and_announce(void)
{
	int fd = MUST(use.socket(AF_INET, SOCK_STREAM, 0));
	socklen_t size = sizeof(address);

	MUST(use.bind(fd, &address.sa, sizeof(address.in)));
	MUST(use.listen(fd, 128));
	MUST(use.getsockname(fd, &address.sa, &size));
	announce(address.in.sin_port);
	return fd;
}

static void ask(int fd)
{
	char byte = 0;

	MUST(use.write(fd, &byte, 1));
	if (MUST(use.read(fd, &byte, 1)) != 1)
		die("the server has gone");
}

static bool answer(int fd)
{
	char byte;

	return use.read(fd, &byte, 1) == 1 && MUST(use.write(fd, &byte, 1));
}

static int accept_and_answer(int listener)
{
	int fd = MUST(use.accept(listener, NULL, NULL));

	answer(fd);
	return fd;
}

static int connect_and_ask(void)
{
	int fd = MUST(use.socket(AF_INET, SOCK_STREAM, 0));

	MUST(use.connect(fd, &address.sa, sizeof(address.in)));
	ask(fd);
	return fd;
}

static void brief_server(void)
{
	int listener = listen_and_announce();

	for (size_t i = 0; i < count; i++)
		use.close(accept_and_answer(listener));
}

static void brief_client(void)
{
	int64_t began = clock_now();

	for (size_t i = 0; i < count; i++)
		use.close(connect_and_ask());
	print_rate(began);
}

static void idle_server(void)
{
	int listener = listen_and_announce();
	int first = accept_and_answer(listener);

	for (size_t i = 0; i < count; i++)
		accept_and_answer(listener);
	answer(first);
}

static double status_kib(const char *field)
{
	char status[4096] = { 0 };
	int fd = MUST(open("/proc/self/status", O_RDONLY));

	MUST(read(fd, status, sizeof(status) - 1));
	close(fd);

	const char *line = strstr(status, field);

	return line ? strtod(line + strlen(field), NULL) : 0;
}

/* The first connection opens what all of them share, and is not counted. */
static void idle_client(void)
{
	int first = connect_and_ask();
	double pinned = status_kib("VmPin:");
	double resident = status_kib("VmRSS:");
	int64_t began = clock_now();

	for (size_t i = 0; i < count; i++)
		connect_and_ask();
	printf("%.1f %.1f %.1f\n", (status_kib("VmPin:") - pinned) / (double)count,
	       (status_kib("VmRSS:") - resident) / (double)count,
	       (double)(clock_now() - began) / NS_PER_US / (double)count);
	ask(first);
}

/* Older libraries lack repoll, and would not load this program if it were linked against that. */
#define LATER(name) ((typeof(name) *)dlsym(RTLD_DEFAULT, #name))

static void epoll_server(void)
{
	typeof(repoll_wait) *wait = LATER(repoll_wait);
	int listener = listen_and_announce();
	struct epoll_event event;

	if (!wait)
		die("this librdmacm has no repoll");

	int set = MUST(LATER(repoll_create)(0));

	for (size_t i = 0; i < count; i++) {
		event = (struct epoll_event){ .events = EPOLLIN,
					      .data.fd = accept_and_answer(listener) };
		MUST(LATER(repoll_ctl)(set, EPOLL_CTL_ADD, event.data.fd, &event));
	}
	while (MUST(wait(set, &event, 1, -1)) && answer(event.data.fd))
		;
}

static void epoll_client(void)
{
	int fd = connect_and_ask();

	for (size_t i = 1; i < count; i++)
		connect_and_ask();
	for (int i = 0; i < EPOLL_ROUNDS / 10; i++)
		ask(fd);

	int64_t began = clock_now();

	for (int i = 0; i < EPOLL_ROUNDS; i++)
		ask(fd);
	printf("%.3f\n", (double)(clock_now() - began) / NS_PER_US / EPOLL_ROUNDS);
}

static void use_kernel_sockets(void)
{
	use = (struct calls){
		LATER(socket),         (void *)LATER(bind),    LATER(listen),
		(void *)LATER(accept), (void *)LATER(connect), (void *)LATER(getsockname),
		LATER(read),           LATER(write),           LATER(close)
	};
}

int main(int argc, char **argv)
{
	static const char *const names[] = { "cm", "rsocket", "tcp", "idle", "epoll", NULL };
	static void (*const ends[][2])(void) = {
		{ cm_server, cm_client },       { brief_server, brief_client },
		{ brief_server, brief_client }, { idle_server, idle_client },
		{ epoll_server, epoll_client },
	};
	struct rlimit limit;
	int work = 0;
	int status;

	for (int key; (key = cli_next(&cli, argc, argv));) {
		if (key == 'w')
			work = cli_word(names);
		else if (key == 'n')
			count = cli_number(1, 1 << 20);
		else if (inet_pton(AF_INET, optarg, &address.in.sin_addr) != 1)
			die_usage("-a takes an IPv4 address, not '%s'", optarg);
	}
	if (strcmp(names[work], "tcp") == 0)
		use_kernel_sockets();
	MUST(getrlimit(RLIMIT_NOFILE, &limit));
	MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max }));
	MUST(pipe(port_pipe));

	/* The client leaves first, and so ends a server that waits for more. */
	if (MUST(fork()) == 0) {
		close(port_pipe[1]);
		if (MUST(read(port_pipe[0], &address.in.sin_port, sizeof(in_port_t))) == 0)
			return EXIT_FAILURE;
		ends[work][1]();
		return cli_finish();
	}
	ends[work][0]();
	MUST(wait(&status));
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
