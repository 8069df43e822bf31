// SPDX-License-Identifier: BSD-2-Clause
#include "rsocket/preload/libc.h"

#include "rsocket/preload/direct.h"

#include <semaphore.h>

#include "rsocket/descriptor.h"
#include "rsocket/epoll.h"
#include "rsocket/kernel.h"
#include "rsocket/preload/config.h"
#include "rsocket/preload/listing.h"
#include "rsocket/preload/shim.h"
#include "rsocket/stream.h"
#include "util/parse.h"

/* A host with no RDMA never answers, and the CM would wait for it for over a minute. */
#define CONNECT_PATIENCE (10 * NS_PER_S)

/* Forked servers take turns to listen on their one port. Upstream's shim uses the same name. */
#define UPGRADE_SEMAPHORE "/rsocket_fork"
#define UPGRADE_PATIENCE_S 10

int direct_socket(int domain, int type, int protocol)
{
	int fd = descriptor_socket(domain, type, protocol);

	HOLD(file, fd, FILE_SOCKET);
	if (file)
		config_apply_sizes(&sock_of(file)->options.sizes);
	return fd;
}

static struct record *list_connection(int fd, struct sock *sock)
{
	union sockaddr_any local;
	union sockaddr_any peer;
	socklen_t local_size = sizeof(local);
	socklen_t peer_size = sizeof(peer);

	if (sock->type != SOCK_STREAM || sock_name(sock, true, &peer.sa, &peer_size) < 0 ||
	    sock_name(sock, false, &local.sa, &local_size) < 0)
		return NULL;

	struct record *record = listing_open(fd, REASON_NONE);

	if (record) {
		snprintf(record->local, sizeof(record->local), "%s",
			 sockaddr_format(&local.sa).text);
		snprintf(record->peer, sizeof(record->peer), "%s", sockaddr_format(&peer.sa).text);
	}
	return record;
}

void direct_count(int fd, struct sock *sock, enum direction direction, size_t count)
{
	struct record *record = listing_find(fd) ?: list_connection(fd, sock);

	if (record)
		atomic_store_explicit(&record->rdma_bytes[direction],
				      atomic_fetch_add(&record->bytes[direction], count) + count,
				      memory_order_relaxed);
}

int direct_accept(struct sock *listener, struct sockaddr *address, socklen_t *size, int flags)
{
	int fd = descriptor_accept(listener, address, size, flags);

	HOLD(file, fd, FILE_SOCKET);
	if (file)
		list_connection(fd, sock_of(file));
	return fd;
}

/* Falling back. The kernel socket behind an rsocket already has its number, flags and options. */

static uint32_t passed_events(struct sock *sock UNUSED)
{
	return POLL_MOVED;
}

static int passed_transfer(struct sock *sock UNUSED, struct transfer *transfer UNUSED)
{
	return -EREMOTE;
}

static int passed_connect(struct sock *sock UNUSED, const union sockaddr_any *address UNUSED)
{
	return -EREMOTE;
}

static struct sock_ops passed_ops;
static const struct sock_ops *stream_ops;

/* Under the stream's lock. The calls that are waiting on it begin again, in the kernel. */
static void set_passed(struct stream *stream, bool passed)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct sock *sock = &stream->sock;

	SCOPED_LOCK(&lock);
	if (!stream_ops) {
		stream_ops = sock->ops;
		passed_ops = *stream_ops;
		passed_ops.events = passed_events;
		passed_ops.connect = passed_connect;
		passed_ops.send = passed_transfer;
		passed_ops.receive = passed_transfer;
	}
	sock->ops = passed ? &passed_ops : stream_ops;
	sock->file.passed = passed;
	sock->error = 0;
	sock->read_shut = false;
	sock->write_shut = false;
	stream->connect_pending = false;
}

static void pass_to_kernel(struct stream *stream, int fd)
{
	union sockaddr_any bound = stream->bound;

	if (stream->sock.domain == AF_INET6)
		sockaddr_map(&bound);
	if (bound.sa.sa_family != AF_UNSPEC)
		kernel(bind, fd, &bound, sockaddr_size(&bound.sa));
	set_passed(stream, true);
	listing_open(fd, REASON_NO_PEER);
}

struct eviction {
	struct task task;
	struct file *file;
};

static void run_eviction(struct task *task)
{
	struct eviction *eviction = container_of(task, struct eviction, task);

	epoll_evict(eviction->file);
	file_put(eviction->file);
	free(eviction);
}

/* The locks of epoll sets come before the stream's, which is held here. */
static void evict_soon(struct file *file)
{
	struct eviction *eviction = calloc(1, sizeof(*eviction));

	if (!eviction || !file_try_get(file)) {
		free(eviction);
		return;
	}
	eviction->task.run = run_eviction;
	eviction->file = file;
	progress_schedule(&eviction->task, DEADLINE_NOW);
}

/* Nobody may be inside connect any more, so the kernel's attempt starts here, without waiting. */
static void fall_back_if_failed(struct stream *stream)
{
	int fd = (int)(intptr_t)stream->owner.context;
	union sockaddr_any peer = stream->peer;

	if (stream_is_connecting(stream) || !stream->connect_pending)
		return;
	stream->owner.notify = NULL;
	/* ECONNRESET is the program's own shutdown. */
	if (stream->state != STREAM_IDLE || stream->sock.error == ECONNRESET ||
	    !fdtable_is(fd, &stream->sock.file))
		return;
	log_info("no rsocket answers at %s: trying TCP", sockaddr_format(&peer.sa).text);
	pass_to_kernel(stream, fd);
	if (stream->sock.domain == AF_INET6)
		sockaddr_map(&peer);

	int flags = kernel(fcntl, fd, F_GETFL);

	kernel(fcntl, fd, F_SETFL, flags | O_NONBLOCK);
	kernel(connect, fd, &peer, sockaddr_size(&peer.sa));
	kernel(fcntl, fd, F_SETFL, flags);
	evict_soon(&stream->sock.file);
}

static bool has_tcp_behind(struct file *file)
{
	return sock_of(file)->type == SOCK_STREAM && sock_of(file)->domain != AF_IB;
}

static void hand_to_kernel(struct file *file, int fd)
{
	pthread_mutex_lock(&file->lock);
	if (!file->passed)
		pass_to_kernel(stream_of(sock_of(file)), fd);
	pthread_mutex_unlock(&file->lock);
	epoll_evict(file);
}

int direct_bind(int fd, struct file *file, const struct sockaddr *address, socklen_t size)
{
	int result = file->passed ? -EADDRNOTAVAIL : sock_bind(sock_of(file), address, size);

	if (result != -EADDRNOTAVAIL || !has_tcp_behind(file))
		return result;
	result = kernel(bind, fd, address, size);
	if (result == 0)
		hand_to_kernel(file, fd);
	return result;
}

static void prepare_fallback(struct stream *stream, int fd)
{
	SCOPED_LOCK(&stream->sock.file.lock);
	if (stream->state == STREAM_IDLE)
		stream->owner = (struct stream_owner){
			.notify = fall_back_if_failed,
			.context = (void *)(intptr_t)fd, // NOLINT(performance-no-int-to-ptr)
			.connect_patience = CONNECT_PATIENCE,
		};
}

static bool is_rdma_failure(int result)
{
	return result == -ENETUNREACH || result == -EHOSTUNREACH || result == -EADDRNOTAVAIL ||
	       result == -ENOMEM || result == -EACCES || result == -EREMOTE;
}

int direct_connect(int fd, struct file *file, const struct sockaddr *address, socklen_t size)
{
	struct sock *sock = sock_of(file);

	if (has_tcp_behind(file))
		prepare_fallback(stream_of(sock), fd);

	int result = sock_connect(sock, address, size);

	if (result == 0)
		list_connection(fd, sock);
	if (!has_tcp_behind(file) || !is_rdma_failure(result))
		return result;

	hand_to_kernel(file, fd);
	result = CANCELLABLE(NEXT(connect)(fd, address, size) ? last_error() : 0);
	/* Nobody is there at all, so the next attempt may as well begin with RDMA again. */
	if (result == -ECONNREFUSED && !file->was_member) {
		SCOPED_LOCK(&file->lock);
		set_passed(stream_of(sock), false);
		listing_close(fd);
	}
	return result;
}

/* RDMAV_FORK_SAFE. */

bool direct_is_fork_safe(void)
{
	const char *text = shim_is_direct() ? secure_getenv("RDMAV_FORK_SAFE") : NULL;
	uint64_t value = 0;

	return text && parse_number(text, 0, UINT64_MAX, &value) == 0 && value;
}

static int accept_upgrade(int fd, struct sock *listener, int listener_fd,
			  const union sockaddr_any *local)
{
	const struct timeval patience = { .tv_sec = UPGRADE_PATIENCE_S };
	const uint32_t invitation = 0;
	union sockaddr_any any = { .in6.sin6_family = local->sa.sa_family };
	int on = 1;

	sockaddr_set_port(&any.sa, sockaddr_port(&local->sa));

	int result = sock_set_option(listener, listener_fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ?:
		     sock_bind(listener, &any.sa, sockaddr_size(&any.sa)) ?:
		     listener_listen(stream_of(listener), 1) ?:
		     min(kernel(sendto, fd, &invitation, sizeof(invitation), MSG_NOSIGNAL, NULL, 0), 0);

	if (result < 0)
		return result;
	listener->options.receive_timeout = patience.tv_sec * NS_PER_S;
	while ((result = descriptor_accept(listener, NULL, NULL, SOCK_CLOEXEC)) == -EINTR)
		;
	return result;
}

/* The server listens for a moment on its TCP port's number, and invites the client with four zeros.
 */
static int invite(int fd, const union sockaddr_any *local)
{
	struct timespec until = { .tv_sec = time(NULL) + UPGRADE_PATIENCE_S };
	sem_t *turn = sem_open(UPGRADE_SEMAPHORE, O_CREAT | O_RDWR, 0600, 1);

	if (turn == SEM_FAILED)
		return fail_errno("cannot open the semaphore %s", UPGRADE_SEMAPHORE);

	int result = TEMP_FAILURE_RETRY(sem_timedwait(turn, &until)) ? last_error() : 0;

	if (result == 0) {
		int listener = direct_socket(local->sa.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
		struct file *file = shim_get(listener, FILE_SOCKET);

		result = file ? accept_upgrade(fd, sock_of(file), listener, local) : listener;
		shim_put(&file);
		descriptor_close(listener);
		sem_post(turn);
	}
	sem_close(turn);
	return result;
}

static int follow_invitation(int fd, const union sockaddr_any *peer)
{
	struct pollfd tcp = { .fd = fd, .events = POLLIN };
	uint32_t invitation = 1;

	while (poll_kernel(&tcp, 1, DEADLINE_NEVER, NULL) == -EINTR)
		;
	if (kernel(recvfrom, fd, &invitation, sizeof(invitation), MSG_PEEK | MSG_WAITALL, NULL,
		   NULL) != sizeof(invitation) ||
	    invitation)
		return -EPROTO;

	int upgraded = direct_socket(peer->sa.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	HOLD(file, upgraded, FILE_SOCKET);
	int result =
		file ? sock_connect(sock_of(file), &peer->sa, sockaddr_size(&peer->sa)) : upgraded;

	/* Either way the invitation is no part of the stream. */
	kernel(recvfrom, fd, &invitation, sizeof(invitation), 0, NULL, NULL);
	if (result < 0)
		descriptor_close(upgraded);
	return result ?: upgraded;
}

static void replace_descriptors(struct conn *conn, int tcp, int upgraded)
{
	HOLD(file, upgraded, FILE_SOCKET);
	sock_of(file)->options.receive_timeout = 0;
	descriptor_control(upgraded, file, F_SETFL, kernel(fcntl, tcp, F_GETFL));
	for (int fd = 0; fd < fdtable_end(); fd++) {
		if (!fdtable_is(fd, &conn->file))
			continue;
		listing_close(fd);
		kernel(dup3, upgraded, fd, kernel(fcntl, fd, F_GETFD) > 0 ? O_CLOEXEC : 0);
		fdtable_install(fd, file_get(file));
	}
	descriptor_close(upgraded);
}

void direct_upgrade(int fd, struct conn *conn)
{
	union sockaddr_any peer = { 0 };
	union sockaddr_any local = { 0 };
	socklen_t peer_size = sizeof(peer);
	socklen_t local_size = sizeof(local);

	CALL(call);
	SCOPED_LOCK(&conn->file.lock);
	if (!conn->upgrade_due || kernel(getpeername, fd, &peer, &peer_size) < 0 ||
	    kernel(getsockname, fd, &local, &local_size) < 0)
		return;

	int upgraded = conn->accepted ? invite(fd, &local) : follow_invitation(fd, &peer);

	if (upgraded >= 0)
		replace_descriptors(conn, fd, upgraded);
	conn->upgrade_due = false;
}
