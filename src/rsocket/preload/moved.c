// SPDX-License-Identifier: BSD-2-Clause
/* The link as the program's socket: it joins the move's state machine to the two real roads. */
#include <fcntl.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>

#include "rsocket/kernel.h"
#include "rsocket/preload/descriptors.h"
#include "rsocket/preload/detour.h"

#define PIECES_AT_ONCE 64
#define PROBE_EVERY (2 * NS_PER_S)
#define READ_EVENTS (POLLIN | POLLPRI | POLLRDHUP)

static struct detour *detour_of(struct move *move)
{
	return container_of(move, struct detour, move);
}

static struct detour *owner_of(struct sock *sock)
{
	return stream_of(sock)->owner.context;
}

/* The link, for the state machine. */

static void send_note(struct move *move, enum note_kind kind, struct note note)
{
	struct detour *detour = detour_of(move);

	mailbox_send(&detour->mailbox, detour->link, kind,
		     (struct letter){ { note.count, note.room } });
}

static size_t link_send(struct move *move, struct cursor *from)
{
	struct stream *link = detour_of(move)->link;
	size_t length = stream_peer_has_gone(link) ? 0 : flow_send(&link->flow, from);

	stream_post(link);
	return length;
}

static size_t link_unread(struct move *move)
{
	return detour_of(move)->link->flow.rx.unread;
}

static size_t link_receive(struct move *move, struct cursor *to, bool peek)
{
	struct stream *link = detour_of(move)->link;
	size_t length = min(to->left, link_unread(move));

	if (length && peek) {
		flow_peek(&link->flow, *to, 0, length);
		cursor_skip(to, length);
		return length;
	}
	for (size_t left = length; left;) {
		left -= flow_receive(&link->flow, to, left);
		stream_post(link);
	}
	return length;
}

/* TCP, for the state machine. */

static ssize_t tcp_transfer(struct move *move, enum direction direction, struct cursor *cursor,
			    int flags)
{
	struct iovec pieces[PIECES_AT_ONCE] = { { NULL, cursor->left } };
	struct msghdr message = { .msg_iov = pieces, .msg_iovlen = !cursor->vector };
	int fd = detour_of(move)->tcp.fd;

	for (struct cursor ahead = *cursor;
	     ahead.vector && ahead.left && message.msg_iovlen < PIECES_AT_ONCE;)
		pieces[message.msg_iovlen++] = cursor_advance(&ahead, ahead.left);
	flags |= MSG_DONTWAIT | (cursor->vector ? 0 : MSG_TRUNC);

	int result = direction == SEND ? kernel(sendmsg, fd, &message, flags)
				       : kernel(recvmsg, fd, &message, flags);

	if (result > 0)
		cursor_skip(cursor, (size_t)result);
	return result;
}

static ssize_t tcp_send(struct move *move, struct cursor *from)
{
	return tcp_transfer(move, SEND, from, MSG_NOSIGNAL);
}

static ssize_t tcp_receive(struct move *move, struct cursor *to, bool peek)
{
	return tcp_transfer(move, RECEIVE, to, peek ? MSG_PEEK : 0);
}

static void get_option(const struct detour *detour, int level, int name, void *value,
		       socklen_t size)
{
	kernel(getsockopt, detour->tcp.fd, level, name, value, &size);
}

static int tcp_queued(const struct detour *detour, unsigned long which)
{
	int count = 0;

	kernel(ioctl, detour->tcp.fd, which, &count);
	return count;
}

/* The kernel spends up to half of the buffer on its own bookkeeping. */
static size_t tcp_room(struct move *move)
{
	int buffer = 0;

	get_option(detour_of(move), SOL_SOCKET, SO_SNDBUF, &buffer, sizeof(buffer));
	return (size_t)max(buffer / 2 - tcp_queued(detour_of(move), SIOCOUTQ), 0);
}

static void tcp_guard(struct move *move, bool on)
{
	struct detour *detour = detour_of(move);
	struct linger linger = on ? (struct linger){ .l_onoff = 1 } : detour->linger;

	detour->guarded = on;
	kernel(setsockopt, detour->tcp.fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

static void tcp_shutdown(struct move *move)
{
	kernel(shutdown, detour_of(move)->tcp.fd, SHUT_WR);
}

static void tcp_reset(struct move *move)
{
	struct detour *detour = detour_of(move);

	log_warn("resetting the connection to %s: bytes of it were lost with its RDMA link",
		 sockaddr_format(&detour->conn->peer.sa).text);
	conn_reset(detour->tcp.fd);
}

static uint32_t tcp_events(const struct detour *detour)
{
	struct pollfd tcp = { .fd = detour->tcp.fd, .events = READ_EVENTS | POLLOUT };

	poll_kernel(&tcp, 1, DEADLINE_NOW, NULL);
	return (uint16_t)tcp.revents;
}

/* Moving out. */

/* A FIN counts as a byte received. Data may arrive between the two questions, so ask until it
 * rests. */
static bool reads_add_up(const struct detour *detour, uint64_t counted)
{
	struct tcp_info before = { 0 };
	struct tcp_info after = { 0 };
	uint64_t read;
	bool ended;

	do {
		get_option(detour, IPPROTO_TCP, TCP_INFO, &before, sizeof(before));
		ended = tcp_events(detour) & POLLRDHUP;
		read = before.tcpi_bytes_received - (uint64_t)tcp_queued(detour, SIOCINQ);
		get_option(detour, IPPROTO_TCP, TCP_INFO, &after, sizeof(after));
	} while (after.tcpi_bytes_received != before.tcpi_bytes_received);
	return read == counted || (ended && read == counted + 1);
}

static bool writes_add_up(const struct detour *detour, uint64_t counted)
{
	struct tcp_info info = { 0 };

	get_option(detour, IPPROTO_TCP, TCP_INFO, &info, sizeof(info));
	return info.tcpi_bytes_sent - info.tcpi_bytes_retrans + info.tcpi_notsent_bytes == counted;
}

void moved_turn_back(struct detour *detour, enum reason reason)
{
	conn_give_up(detour->conn, reason);
	move_back(&detour->move, MOVE_STAY);
}

static bool is_coming_back(const struct detour *detour)
{
	return move_said(&detour->move, NOTE_STOP);
}

static void move_out(struct detour *detour)
{
	struct conn *conn = detour->conn;
	struct move *move = &detour->move;

	if (!move_said(move, NOTE_READY) && detour->adopted && !conn->in_kernel[RECEIVE]) {
		if (reads_add_up(detour, conn->bytes[RECEIVE]))
			move_ready(move, conn->bytes[RECEIVE]);
		else
			moved_turn_back(detour, REASON_BYPASSED);
	}
	if (move_may_start(move) && detour->adopted && !conn->in_kernel[SEND]) {
		if (conn->write_shut)
			move_shutdown(move);
		else if (writes_add_up(detour, conn->bytes[SEND]))
			move_start(move, conn->bytes[SEND]);
		else
			moved_turn_back(detour, REASON_BYPASSED);
		conn_expect_move(conn, false);
	}
}

static void read_notes(struct detour *detour)
{
	struct letter letter;

	for (enum note_kind kind = 0; kind < NOTE_KINDS; kind++) {
		if (!move_heard(&detour->move, kind) && mailbox_read(detour->link, kind, &letter))
			move_hear(&detour->move, kind,
				  (struct note){ letter.words[0], letter.words[1] });
	}
}

/* They look again, and that look finds the edges. */
static void rouse_waiters(struct detour *detour)
{
	file_wake(&detour->link->sock.file, WAKE_REARM);
	stream_rouse(detour->link);
}

/* A link can fail at one end only, and an end that merely waits for a note would never know. */
static void keep_probing(struct detour *detour)
{
	struct sock *sock = &detour->link->sock;

	if (sock->options.keepalive_idle)
		return;
	sock->options.keepalive_idle = PROBE_EVERY;
	progress_schedule(&sock->task, DEADLINE_NOW);
}

static void announce_change(struct detour *detour)
{
	const struct move *move = &detour->move;

	if (is_coming_back(detour)) {
		conn_give_up(detour->conn, move->link_failed ? REASON_FAILED : REASON_PEER_LEFT);
		detour->headway_at = clock_now();
		debt_made_headway();
		keep_probing(detour);
	} else if (move_said(move, NOTE_START) || move_heard(move, NOTE_START)) {
		conn_explain(detour->conn, REASON_NONE);
	}
	rouse_waiters(detour);
}

void moved_advance(struct detour *detour)
{
	struct stream *link = detour->link;
	struct move *move = &detour->move;

	/* The link's own errors are not the program's. */
	link->sock.error = 0;
	if (link->sock.file.passed)
		return;

	read_notes(detour);
	if (stream_peer_has_gone(link))
		move_link_failed(move);
	if (!is_coming_back(detour))
		move_out(detour);

	bool changed = move_step(move);

	if (changed || detour->notes_seen != move->said + move->heard) {
		detour->notes_seen = move->said + move->heard;
		announce_change(detour);
	}
	/* Until our direction has moved, and on the way back, the peer may be waiting for us. */
	link->owner.eager = is_coming_back(detour) || move_has_spill(move) ||
			    (move->tx.state == TX_TCP && !move->tx.shut);
	if (!detour->link_done && is_coming_back(detour) && move_link_is_done(move)) {
		detour->link_done = true;
		descriptors_release(detour->channel);
		stream_finish(link);
	}
}

static void notify(struct stream *link)
{
	struct detour *detour = link->owner.context;

	moved_advance(detour);
	if (is_coming_back(detour) && !link->sock.file.passed)
		detour_nudge(detour);
}

void moved_tcp_fired(struct detour *detour)
{
	struct stream *link = detour->link;
	const struct move *move = &detour->move;
	uint32_t events = tcp_events(detour);

	/* The peer's direction is back on TCP, so its STOP should be on the way. */
	if (move_heard(move, NOTE_START) &&
	    (events & POLLRDHUP || move->rx.tcp_read + (uint64_t)tcp_queued(detour, SIOCINQ) >
					   move->notes[NOTE_START].count))
		keep_probing(detour);
	/* The kernel is the first to know that the peer is dead. */
	if (events & POLLERR && stream_is_live(link)) {
		stream_serve(&link->sock);
		stream_lose_link(link, -ECONNRESET);
	}
	rouse_waiters(detour);
}

/* The program's calls. */

static void count(struct detour *detour, enum direction direction, size_t length, uint64_t by_rdma)
{
	struct conn *conn = detour->conn;

	conn->bytes[direction] += length;
	atomic_store_explicit(&conn->rdma_bytes[direction], conn->rdma_bytes[direction] + by_rdma,
			      memory_order_relaxed);
}

/* A call that has moved some bytes reports those, and leaves an error for the next. */
static bool has_error_next(const struct detour *detour, bool by_tcp)
{
	return by_tcp && (detour->move.error || tcp_events(detour) & POLLERR);
}

static bool spills(struct detour *detour, struct transfer *transfer)
{
	if (!transfer->done || detour->link->sock.nonblocking || transfer->flags & MSG_DONTWAIT)
		return false;

	size_t length = move_spill(&detour->move, &transfer->cursor);

	transfer->done += length;
	count(detour, SEND, length, length);
	detour->link->owner.eager |= length > 0;
	return length > 0;
}

static int attempt_send(struct sock *sock, struct transfer *transfer)
{
	struct detour *detour = owner_of(sock);
	bool served = false;

	while (!sock->file.passed) {
		bool by_tcp = move_sends_by_tcp(&detour->move);

		if (transfer->done && has_error_next(detour, by_tcp))
			return 0;

		ssize_t length = move_send(&detour->move, &transfer->cursor);

		if (length == -EAGAIN)
			detour->ready_seen &= ~(uint32_t)POLLOUT;
		if (length == -EAGAIN && served && spills(detour, transfer))
			return 0;
		if (length < 0 && (length != -EAGAIN || served))
			return (int)length;
		if (length > 0) {
			transfer->done += (size_t)length;
			count(detour, SEND, (size_t)length, by_tcp ? 0 : (size_t)length);
		}
		served = length < 0 || transfer->cursor.left || detour->link->flow.tx.waiting;
		if (served)
			stream_serve(sock);
		if (length >= 0 && !transfer->cursor.left)
			return 0;
	}
	return -EREMOTE;
}

static int attempt_receive(struct sock *sock, struct transfer *transfer)
{
	struct detour *detour = owner_of(sock);
	struct move *move = &detour->move;
	bool peek = transfer->flags & MSG_PEEK;
	ssize_t length;

	if (!sock->file.passed && move_unread(move) < transfer->cursor.left)
		stream_serve(sock);
	if (sock->file.passed)
		return -EREMOTE;

	do {
		uint64_t leg_read = move->rx.leg_read;

		if (transfer->done && has_error_next(detour, move_receives_by_tcp(move)) &&
		    !tcp_queued(detour, SIOCINQ))
			return 0;
		length = move_receive(move, &transfer->cursor, peek);
		transfer->done += (size_t)max(length, (ssize_t)0);
		if (length > 0 && !peek)
			count(detour, RECEIVE, (size_t)length, move->rx.leg_read - leg_read);
		if (is_coming_back(detour))
			notify(detour->link);
	} while (length > 0 && transfer->cursor.left && transfer->flags & MSG_WAITALL);
	return length == -EAGAIN && detour->read_shut ? 0 : (int)min(length, (ssize_t)0);
}

static uint32_t readiness(struct detour *detour)
{
	struct move *move = &detour->move;
	bool reads_tcp = move_receives_by_tcp(move);
	bool writes_tcp = move_sends_by_tcp(move);
	uint32_t tcp = reads_tcp || writes_tcp ? tcp_events(detour) : 0;
	uint32_t ready = tcp & POLLERR;

	if (reads_tcp)
		ready |= tcp & (READ_EVENTS | POLLHUP);
	else if (move_unread(move))
		ready |= POLLIN | (move->rx.leg_closed ? tcp & (READ_EVENTS | POLLHUP) : 0);
	if (detour->read_shut || (!reads_tcp && move_has_ended(move)))
		ready |= POLLIN | POLLRDHUP;

	if (writes_tcp)
		ready |= tcp & POLLOUT;
	else if (move->tx.shut || (move->tx.state == TX_LINK && !move_has_spill(move) &&
				   flow_is_writable(&detour->link->flow)))
		ready |= POLLOUT;
	return ready | (move->tx.shut && ready & POLLRDHUP ? POLLHUP : 0) |
	       (move->error ? POLLERR : 0);
}

/* Bytes of the leg count only once the TCP bytes before them have all arrived. */
static size_t unread(struct detour *detour)
{
	struct move *move = &detour->move;

	if (!move_receives_by_tcp(move))
		return move_unread(move);

	size_t queued = (size_t)tcp_queued(detour, SIOCINQ);
	bool gap = move->rx.tcp_read + queued < move->notes[NOTE_START].count;

	return queued + (gap ? 0 : move_unread(move));
}

/* News comes by two roads, and some of it is only ours. An edge is a change that the program can
 * see. */
static uint32_t events(struct sock *sock)
{
	if (sock->file.passed)
		return POLL_MOVED;

	struct detour *detour = owner_of(sock);
	uint32_t ready = readiness(detour);
	uint32_t edges = ready & ~detour->ready_seen;

	if (ready & POLLIN) {
		uint64_t arrived = detour->conn->bytes[RECEIVE] + unread(detour);

		edges = (edges & ~(uint32_t)POLLIN) |
			(arrived != detour->arrived_seen || edges & POLLRDHUP ? POLLIN : 0);
		detour->arrived_seen = arrived;
	}
	detour->ready_seen = ready;
	if (edges)
		file_wake(&sock->file, edges | (edges & POLLIN ? POLLRDNORM : 0) |
					       (edges & POLLOUT ? POLLWRNORM : 0));
	return ready;
}

static int64_t timeout_of(const struct detour *detour, int name)
{
	struct timeval time = { 0 };

	get_option(detour, SOL_SOCKET, name, &time, sizeof(time));
	return min((int64_t)time.tv_sec, (int64_t)INT_MAX) * NS_PER_S + time.tv_usec * NS_PER_US;
}

static void load_options(struct detour *detour, bool linger_too)
{
	struct sock *sock = &detour->link->sock;

	sock->nonblocking = kernel(fcntl, detour->tcp.fd, F_GETFL) & O_NONBLOCK;
	sock->options.receive_timeout = timeout_of(detour, SO_RCVTIMEO);
	sock->options.send_timeout = timeout_of(detour, SO_SNDTIMEO);
	if (!linger_too)
		return;
	get_option(detour, SOL_SOCKET, SO_LINGER, &detour->linger, sizeof(detour->linger));
	if (detour->guarded)
		tcp_guard(&detour->move, true);
}

void moved_begin(struct detour *detour)
{
	static const struct move_io io = {
		.send_note = send_note,
		.link_send = link_send,
		.link_receive = link_receive,
		.link_unread = link_unread,
		.tcp_send = tcp_send,
		.tcp_receive = tcp_receive,
		.tcp_room = tcp_room,
		.tcp_guard = tcp_guard,
		.tcp_shutdown = tcp_shutdown,
		.tcp_reset = tcp_reset,
	};
	/* A stream's own, but for its readiness. Only the progress thread comes here. */
	static struct sock_ops ops;
	struct stream *link = detour->link;

	detour->channel = link->link.gear.queue.channel ? link->link.gear.queue.channel->fd : -1;
	if (detour->channel >= 0)
		descriptors_protect(detour->channel);
	move_init(&detour->move, &io);
	if (!ops.events) {
		ops = *link->sock.ops;
		ops.events = events;
	}
	link->sock.ops = &ops;
	link->owner = (struct stream_owner){
		.notify = notify, .context = detour, .eager = true, .ends_it = true
	};

	/* In this order: the program changes an option, and then looks whether we need telling. */
	detour->conn->managed = true;
	load_options(detour, true);
}

/* A poll may hold the link for longer, and sees only that it has passed. */
void moved_end(struct detour *detour)
{
	struct stream *link = detour->link;

	pthread_mutex_lock(&link->sock.file.lock);
	link->owner.notify = NULL;
	mailbox_withdraw(&detour->mailbox);
	pthread_mutex_unlock(&link->sock.file.lock);
	file_put(&link->sock.file);
}

int moved_transfer(struct detour *detour, enum direction direction, struct transfer *transfer)
{
	struct sock *sock = &detour->link->sock;

	if (direction == SEND)
		return sock_run(sock, attempt_send, transfer, &sock->options.send_timeout);
	return sock_run(sock, attempt_receive, transfer, &sock->options.receive_timeout);
}

/* What a shut reading side does to later data is the kernel's business, so that goes back to it. */
int moved_shutdown(struct detour *detour, int how)
{
	struct sock *sock = &detour->link->sock;

	SCOPED_LOCK(&sock->file.lock);
	if (sock->file.passed)
		return -EREMOTE;
	if (tcp_events(detour) & POLLHUP)
		return kernel(shutdown, detour->tcp.fd, how);
	if (how != SHUT_RD)
		move_shutdown(&detour->move);
	if (how != SHUT_WR) {
		detour->read_shut = true;
		moved_turn_back(detour, REASON_FEATURE);
	}
	notify(detour->link);
	announce_change(detour);
	sock->ops->leave(sock);
	return 0;
}

size_t moved_unread(struct detour *detour)
{
	struct sock *sock = &detour->link->sock;
	SCOPED_LOCK(&sock->file.lock);
	if (sock->file.passed)
		return SIZE_MAX;
	sock_poll(&sock->file);
	return unread(detour);
}

void moved_reload_options(struct detour *detour, bool linger_too)
{
	SCOPED_LOCK(&detour->link->sock.file.lock);
	if (!detour->link->sock.file.passed)
		load_options(detour, linger_too);
}

struct linger moved_linger(struct detour *detour)
{
	SCOPED_LOCK(&detour->link->sock.file.lock);
	return detour->linger;
}

int moved_take_error(struct detour *detour)
{
	SCOPED_LOCK(&detour->link->sock.file.lock);
	int error = -detour->move.error;

	detour->move.error = 0;
	if (error)
		detour_nudge(detour);
	return error;
}
