// SPDX-License-Identifier: BSD-2-Clause
/*
 * Datagrams come by two roads and wait in one queue. No one sleep can cover both and still restart
 * under SA_RESTART, so the progress thread watches them whenever the program waits.
 */
#include "rsocket/dgram.h"

#include <fcntl.h>

#include "rsocket/directory.h"
#include "rsocket/kernel.h"

#define UDP_MAX 65536
#define UDP_AT_ONCE 256
/* Counted against the receive buffer for each datagram, so that empty ones fill it too. */
#define DATAGRAM_OVERHEAD 256

/* A peer may die and leave its port to another, so a QP number is trusted only while it is fresh.
 */
#define ASK_AFTER (500 * NS_PER_MS)
#define ASK_EVERY (100 * NS_PER_MS)
#define TRUST_FOR (2 * NS_PER_S)

#define ROOM_CHECK_EVERY NS_PER_MS
#define CLOSE_PATIENCE (5 * NS_PER_S)

struct datagram {
	struct list node;
	union sockaddr_any source;
	size_t size;
	uint8_t data[];
};

struct dgram {
	struct sock sock;
	struct watch udp; /* On our own descriptor: the program may close its one during a call. */
	union sockaddr_any local; /* With port 0 until it is bound. */
	union sockaddr_any peer;  /* AF_UNSPEC unless it is connected. */
	struct directory directory;
	struct list received;
	size_t received_size;
	size_t default_buffer;
	int64_t finishing_since;
	bool udp_full; /* The kernel has refused a datagram for lack of room. */
	uint8_t scratch[UDP_MAX];
};

static struct dgram *dgram_of(struct sock *sock)
{
	return container_of(sock, struct dgram, sock);
}

static bool is_connected(const struct dgram *dgram)
{
	return dgram->peer.sa.sa_family != AF_UNSPEC;
}

static int read_name(const struct dgram *dgram, bool of_peer, union sockaddr_any *address)
{
	socklen_t size = sizeof(*address);

	memset(address, 0, sizeof(*address));

	int result = of_peer ? kernel(getpeername, dgram->udp.fd, address, &size)
			     : kernel(getsockname, dgram->udp.fd, address, &size);

	sockaddr_unmap(address);
	return result;
}

static int dgram_name(struct sock *sock, bool of_peer, union sockaddr_any *address)
{
	return read_name(dgram_of(sock), of_peer, address);
}

/* Calls bind or connect on the kernel's socket, which decides every question of addresses. */
static int set_name(struct dgram *dgram, bool of_peer, union sockaddr_any address)
{
	if (dgram->sock.domain == AF_INET6)
		sockaddr_map(&address);

	in_port_t old_port = sockaddr_port(&dgram->local.sa);
	socklen_t size = sockaddr_family_size(dgram->sock.domain);
	int result = of_peer ? kernel(connect, dgram->udp.fd, &address, size)
			     : kernel(bind, dgram->udp.fd, &address, size);
	int named = read_name(dgram, false, &dgram->local);

	if (named < 0)
		return named;
	read_name(dgram, true, &dgram->peer);
	/* Disconnecting gives up a port that the kernel had chosen. */
	if (old_port && old_port != sockaddr_port(&dgram->local.sa))
		directory_forget_addresses(&dgram->directory);
	return result;
}

static int dgram_bind(struct sock *sock, const union sockaddr_any *address)
{
	return set_name(dgram_of(sock), false, *address);
}

static int dgram_connect(struct sock *sock, const union sockaddr_any *address)
{
	return set_name(dgram_of(sock), true, *address);
}

/* Linux marks the socket even as it says that it is not connected. */
static int dgram_shutdown(struct sock *sock, int how)
{
	sock->read_shut |= how != SHUT_WR;
	sock->write_shut |= how != SHUT_RD;
	file_wake(&sock->file, WAKE_ANY);
	return is_connected(dgram_of(sock)) ? 0 : -ENOTCONN;
}

/* Sending. */

static int send_by_udp(struct dgram *dgram, union sockaddr_any to, struct wire_udp header,
		       const union sockaddr_any *source, struct cursor data)
{
	uint8_t bytes[WIRE_UDP_HEADER_MAX];
	struct iovec parts[2] = { { bytes, wire_udp_encode(header, source, bytes) },
				  { dgram->scratch, data.left } };

	if (data.left > sizeof(dgram->scratch))
		return -EMSGSIZE;
	cursor_gather(&data, dgram->scratch, data.left);
	if (dgram->sock.domain == AF_INET6)
		sockaddr_map(&to);

	struct msghdr message = { .msg_name = &to,
				  .msg_namelen = sockaddr_size(&to.sa),
				  .msg_iov = parts,
				  .msg_iovlen = ARRAY_SIZE(parts) };
	int result = kernel(sendmsg, dgram->udp.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

	return min(result, 0);
}

static void note_error(struct dgram *dgram, int error)
{
	dgram->sock.error = -error;
	file_wake(&dgram->sock.file, POLLERR);
}

static void tell(struct dgram *dgram, const struct peer *peer, struct wire_udp header)
{
	/* The kernel hands an earlier datagram's error to whichever call comes next. */
	if (send_by_udp(dgram, peer->address, header, &peer->port->address, (struct cursor){ 0 }) ==
	    -ECONNREFUSED)
		note_error(dgram, -ECONNREFUSED);
}

static bool is_unicast(const union sockaddr_any *address)
{
	if (sockaddr_is_wildcard(&address->sa))
		return false;
	if (address->sa.sa_family == AF_INET6)
		return !IN6_IS_ADDR_MULTICAST(&address->in6.sin6_addr);
	return be32toh(address->in.sin_addr.s_addr) < INADDR_UNSPEC_GROUP;
}

static struct peer *find_or_add(struct dgram *dgram, const union sockaddr_any *address, int64_t now)
{
	struct peer *peer = directory_find(&dgram->directory, address);

	if (peer) {
		directory_touch(&dgram->directory, peer, now);
		return peer;
	}
	if (!is_unicast(address) || dgram->finishing_since)
		return NULL;
	debt_incur(&dgram->sock.debt);
	return directory_add(&dgram->directory, address, &dgram->local, dgram->sock.options.sizes);
}

static void deliver(void *context, const union sockaddr_any *source, const uint8_t *data,
		    size_t size);

static void collect(struct dgram *dgram, struct port *port)
{
	bool was_full = port_is_full(port);

	port_collect(port, deliver, dgram);
	if (was_full && !port_is_full(port))
		file_wake(&dgram->sock.file, POLLOUT | POLLWRNORM);
	if (port->failed)
		progress_schedule(&dgram->sock.task, DEADLINE_NOW);
}

/* -ENOLINK if this datagram must go by UDP. */
static int send_by_rdma(struct dgram *dgram, struct peer *peer, struct cursor data, int64_t now)
{
	directory_resolve(&dgram->directory, peer);
	if (!peer->path.handle || !peer->qp_number || now > peer->heard_at + TRUST_FOR)
		return -ENOLINK;
	if (now > peer->heard_at + ASK_AFTER && now > peer->asked_at + ASK_EVERY) {
		peer->asked_at = now;
		tell(dgram, peer, (struct wire_udp){ WIRE_UDP_QUERY, port_qp_number(peer->port) });
	}
	if (port_is_full(peer->port))
		collect(dgram, peer->port);

	int result = port_send(peer->port, peer->path, peer->qp_number, data);

	return result == 0 || result == -EAGAIN ? result : -ENOLINK;
}

static int dgram_send(struct sock *sock, struct transfer *transfer)
{
	struct dgram *dgram = dgram_of(sock);
	bool addressed = transfer->address.sa.sa_family != AF_UNSPEC;
	const union sockaddr_any *to = addressed ? &transfer->address : &dgram->peer;
	int64_t now = clock_now();
	int result = 0;

	if (!addressed && !is_connected(dgram))
		return -EDESTADDRREQ;
	if (!sockaddr_port(&to->sa))
		return -EINVAL;
	if (sock->error)
		return sock_take_error(sock);
	if (sock->write_shut)
		return -EPIPE;
	/* Our port goes in the headers, so it cannot be left for the first send to choose. */
	if (!sockaddr_port(&dgram->local.sa))
		result = set_name(dgram, false, dgram->local);
	if (result < 0)
		return result;

	struct peer *peer = find_or_add(dgram, to, now);

	result = peer ? send_by_rdma(dgram, peer, transfer->cursor, now) : -ENOLINK;
	if (result == -ENOLINK) {
		struct wire_udp header = { WIRE_UDP_DATA, peer ? port_qp_number(peer->port) : 0 };

		result = send_by_udp(dgram, *to, header,
				     peer ? &peer->port->address : &dgram->local, transfer->cursor);
		dgram->udp_full = result == -EAGAIN;
		if (dgram->udp_full)
			progress_schedule(&sock->task, now + ROOM_CHECK_EVERY);
	}
	if (result == 0)
		transfer->done = transfer->cursor.left;
	return result;
}

/* Receiving. */

static void deliver(void *context, const union sockaddr_any *source, const uint8_t *data,
		    size_t size)
{
	struct dgram *dgram = context;
	size_t buffer = dgram->sock.options.receive_buffer ?: dgram->default_buffer;

	if (is_connected(dgram) && !sockaddr_equal(&source->sa, &dgram->peer.sa))
		return;
	if (dgram->received_size >= buffer ||
	    (source->sa.sa_family == AF_INET6 && dgram->sock.domain == AF_INET))
		return;

	struct datagram *datagram = malloc(sizeof(*datagram) + size);

	if (!datagram)
		return;
	datagram->source = *source;
	datagram->size = size;
	memcpy(datagram->data, data, size);
	list_append(&dgram->received, &datagram->node);
	dgram->received_size += size + DATAGRAM_OVERHEAD;
	file_wake(&dgram->sock.file, POLLIN | POLLRDNORM);
}

static void take_udp(struct dgram *dgram, const union sockaddr_any *source, size_t size)
{
	struct wire_udp header;
	int header_size = wire_udp_decode(dgram->scratch, size, &header);
	int64_t now = clock_now();

	if (header_size < 0) {
		log_debug("dropping a datagram from %s: it is not from an rsocket",
			  sockaddr_format(&source->sa).text);
		return;
	}
	if (header.kind == WIRE_UDP_DATA)
		deliver(dgram, source, dgram->scratch + header_size, size - (size_t)header_size);

	/* A sender with no queue pair has no use for ours. */
	struct peer *peer = header.qp_number ? find_or_add(dgram, source, now)
					     : directory_find(&dgram->directory, source);

	if (!peer)
		return;
	peer->qp_number = header.qp_number;
	peer->heard_at = now;
	if (header.kind != WIRE_UDP_REPLY && header.qp_number && !dgram->finishing_since)
		tell(dgram, peer, (struct wire_udp){ WIRE_UDP_REPLY, port_qp_number(peer->port) });
}

/* UDP first: a peer's earliest datagrams come that way. */
static void dgram_serve(struct sock *sock)
{
	struct dgram *dgram = dgram_of(sock);

	for (int i = 0; i < UDP_AT_ONCE && dgram->udp.fd >= 0; i++) {
		union sockaddr_any source = { 0 };
		socklen_t source_size = sizeof(source);
		int size = kernel(recvfrom, dgram->udp.fd, dgram->scratch, sizeof(dgram->scratch),
				  MSG_DONTWAIT, &source, &source_size);

		if (size == -EAGAIN)
			break;
		if (size < 0) {
			note_error(dgram, size);
			break;
		}
		sockaddr_unmap(&source);
		take_udp(dgram, &source, (size_t)size);
	}
	list_for_each(struct port, port, &dgram->directory.ports, node)
		collect(dgram, port);
}

static void drop_first(struct dgram *dgram)
{
	struct datagram *first = container_of(list_pop(&dgram->received), struct datagram, node);

	dgram->received_size -= first->size + DATAGRAM_OVERHEAD;
	free(first);
}

static int dgram_receive(struct sock *sock, struct transfer *transfer)
{
	struct dgram *dgram = dgram_of(sock);

	if (list_empty(&dgram->received))
		dgram_serve(sock);
	if (sock->error)
		return sock_take_error(sock);
	if (list_empty(&dgram->received))
		return sock->read_shut && !sock->nonblocking && !(transfer->flags & MSG_DONTWAIT)
			       ? 0
			       : -EAGAIN;

	const struct datagram *first = container_of(dgram->received.next, struct datagram, node);

	transfer->address = first->source;
	transfer->datagram_size = first->size;
	transfer->done = min(first->size, transfer->cursor.left);
	cursor_scatter(&transfer->cursor, first->data, transfer->done);
	if (!(transfer->flags & MSG_PEEK))
		drop_first(dgram);
	return 0;
}

static size_t dgram_unread(struct sock *sock)
{
	const struct datagram *first = list_first(&dgram_of(sock)->received, struct datagram, node);

	return first ? first->size : 0;
}

/* Waiting. */

static uint32_t dgram_events(struct sock *sock)
{
	struct dgram *dgram = dgram_of(sock);
	uint32_t events = POLLOUT | (list_empty(&dgram->received) ? 0 : POLLIN);

	list_for_each(const struct port, port, &dgram->directory.ports, node) {
		if (port_is_full(port))
			events &= ~(uint32_t)POLLOUT;
	}
	if (dgram->udp_full)
		events &= ~(uint32_t)POLLOUT;
	if (sock->read_shut)
		events |= POLLIN | POLLRDHUP | (sock->write_shut ? POLLHUP : 0);
	return events;
}

static void dgram_leave(struct sock *sock UNUSED)
{
}

/* The caller serves the socket after, for what came before the arming. */
static int dgram_arm(struct file *file)
{
	struct dgram *dgram = dgram_of(sock_of(file));
	bool failed = dgram->udp.fd >= 0 && progress_watch(&dgram->udp) < 0;

	list_for_each(struct port, port, &dgram->directory.ports, node) {
		if (!port->id)
			continue;
		failed |= queue_arm(&port->queue) < 0;
		failed |= progress_watch(&port->watch) < 0;
	}
	if (failed)
		sock_schedule_lease(&dgram->sock);
	return -1;
}

static void take_back(struct dgram *dgram)
{
	progress_unwatch(&dgram->udp);
	list_for_each(struct port, port, &dgram->directory.ports, node)
		progress_unwatch(&port->watch);
	sock_schedule_lease(&dgram->sock);
}

/* Closing. */

static bool close_udp(struct file *file)
{
	struct dgram *dgram = dgram_of(sock_of(file));

	kernel_close(dgram->udp.fd);
	dgram->udp.fd = -1;
	return false;
}

/* Peers go back to UDP at once, and so learn that the port is closed, or who has it next. */
static void begin_finishing(struct dgram *dgram)
{
	if (dgram->finishing_since)
		return;
	dgram->finishing_since = clock_now();
	list_for_each(const struct peer, peer, &dgram->directory.by_use, by_use) {
		if (peer->qp_number && peer->port->id)
			tell(dgram, peer, (struct wire_udp){ WIRE_UDP_REPLY, 0 });
	}
}

static void dgram_close(struct file *file)
{
	struct dgram *dgram = dgram_of(sock_of(file));

	SCOPED_LOCK(&file->lock);
	begin_finishing(dgram);
	progress_unwatch(&dgram->udp);
	close_udp(file);
	dgram->sock.closed = true;
	progress_schedule(&dgram->sock.task, DEADLINE_NOW);
}

static void check_udp_room(struct dgram *dgram, int64_t now)
{
	struct pollfd entry = { .fd = dgram->udp.fd, .events = POLLOUT };

	if (kernel(ppoll, &entry, 1, &(struct timespec){ 0 }, NULL, 0) == 0 && entry.fd >= 0) {
		progress_schedule(&dgram->sock.task, now + ROOM_CHECK_EVERY);
		return;
	}
	dgram->udp_full = false;
	file_wake(&dgram->sock.file, POLLOUT | POLLWRNORM);
}

/* True once nothing is left to do but to free the socket. */
static bool tend(struct dgram *dgram)
{
	struct sock *sock = &dgram->sock;

	SCOPED_LOCK(&sock->file.lock);
	int64_t now = clock_now();

	if (process_is_exiting())
		begin_finishing(dgram);
	list_for_each(struct port, port, &dgram->directory.ports, node) {
		if (port->id && port->watch.fired)
			queue_take_event(&port->queue);
		port->watch.fired = false;
	}
	if (sock_was_attended(sock) && !sock->file.waitq.count && !dgram->finishing_since)
		take_back(dgram);
	else
		dgram_arm(&sock->file);
	dgram_serve(sock);
	if (dgram->udp_full)
		check_udp_room(dgram, now);
	progress_schedule(&sock->task, directory_expire(&dgram->directory, now));

	if (!dgram->finishing_since)
		return false;
	if (directory_has_sends_in_flight(&dgram->directory) &&
	    now < dgram->finishing_since + CLOSE_PATIENCE) {
		progress_schedule(&sock->task, dgram->finishing_since + CLOSE_PATIENCE);
		return false;
	}
	debt_settle(&sock->debt);
	return sock->closed;
}

static void dgram_run(struct task *task)
{
	struct dgram *dgram = container_of(task, struct dgram, sock.task);

	if (!tend(dgram))
		return;
	directory_destroy(&dgram->directory);
	while (!list_empty(&dgram->received))
		drop_first(dgram);
	sock_destroy(&dgram->sock);
	free(dgram);
}

static void dgram_cm_event(struct task *task, const struct rdma_cm_event *event)
{
	struct dgram *dgram = container_of(task, struct dgram, sock.task);

	SCOPED_LOCK(&dgram->sock.file.lock);
	directory_event(&dgram->directory, event);
	/* A sender may be waiting for a port that has just gone. */
	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		file_wake(&dgram->sock.file, POLLOUT | POLLWRNORM);
}

int dgram_create(int fd, int domain, struct sock **created)
{
	static const struct file_ops file_ops = {
		.kind = FILE_SOCKET,
		.poll = sock_poll,
		.arm = dgram_arm,
		.close = dgram_close,
		.forked = close_udp,
	};
	static const struct sock_ops ops = {
		.serve = dgram_serve,
		.events = dgram_events,
		.leave = dgram_leave,
		.bind = dgram_bind,
		.connect = dgram_connect,
		.shutdown = dgram_shutdown,
		.name = dgram_name,
		.send = dgram_send,
		.receive = dgram_receive,
		.unread = dgram_unread,
	};
	int udp = kernel(fcntl, fd, F_DUPFD_CLOEXEC, 0);
	socklen_t size = sizeof(int);
	int buffer = 0;
	int result = udp < 0 ? udp : kernel(getsockopt, udp, SOL_SOCKET, SO_RCVBUF, &buffer, &size);
	struct dgram *dgram = result < 0 ? NULL : calloc(1, sizeof(*dgram));

	if (!dgram) {
		kernel_close(udp);
		return fail(result < 0 ? -result : ENOMEM, "cannot create a datagram rsocket");
	}
	sock_init(&dgram->sock, &file_ops, &ops, domain, SOCK_DGRAM);
	dgram->sock.task.run = dgram_run;
	dgram->sock.task.cm_event = dgram_cm_event;
	dgram->udp = (struct watch){ .task = &dgram->sock.task, .fd = udp };
	dgram->local.sa.sa_family = (sa_family_t)domain;
	dgram->default_buffer = (size_t)buffer;
	directory_init(&dgram->directory, &dgram->sock.task);
	list_init(&dgram->received);
	sock_schedule_lease(&dgram->sock);
	*created = &dgram->sock;
	return 0;
}
