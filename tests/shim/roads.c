// SPDX-License-Identifier: BSD-2-Clause
#include "roads.h"

#include "harness.h"

static struct roads *roads_of(struct move *move)
{
	return container_of(move, struct roads, move);
}

static size_t lane_put(struct lane *lane, struct cursor *from, size_t room)
{
	size_t length = min(from->left, room);

	if (lane->sent + length > LANE_SIZE)
		ck_abort_msg("a road carries more than the stream has");
	cursor_gather(from, lane->bytes + lane->sent, length);
	lane->sent += length;
	return length;
}

static size_t lane_take(struct lane *lane, struct cursor *to, bool peek)
{
	size_t length = min(to->left, lane->arrived - lane->read);

	cursor_scatter(to, lane->bytes + lane->read, length);
	lane->read += peek ? 0 : length;
	return length;
}

/* The link. */

static void send_note(struct move *move, enum note_kind kind, struct note note)
{
	struct roads *roads = roads_of(move);
	int index = roads->link.notes_sent++;

	for (int i = 0; i < index; i++)
		if (roads->link.notes[i].kind == kind)
			ck_abort_msg("note %d is sent twice", kind);
	roads->link.notes[index].kind = kind;
	roads->link.notes[index].note = note;
	roads->link.notes[index].offset = roads->link.out.sent;
}

static size_t link_send(struct move *move, struct cursor *from)
{
	struct roads *roads = roads_of(move);
	struct lane *lane = &roads->link.out;

	if (move->link_failed)
		ck_abort_msg("a send on a link that has failed");
	return lane_put(lane, from, roads->link.window - (lane->sent - lane->read));
}

static size_t link_receive(struct move *move, struct cursor *to, bool peek)
{
	struct roads *peer = roads_of(move)->peer;
	size_t length = lane_take(&peer->link.out, to, peek);

	peer->news |= length && !peek;
	return length;
}

static size_t link_unread(struct move *move)
{
	const struct lane *lane = &roads_of(move)->peer->link.out;

	return lane->arrived - lane->read;
}

bool roads_carry_link(struct roads *from, size_t size)
{
	struct lane *lane = &from->link.out;
	bool note_due = from->link.notes_arrived < from->link.notes_sent;
	size_t limit = note_due ? from->link.notes[from->link.notes_arrived].offset : lane->sent;
	size_t length = min(size, limit - lane->arrived);

	if (from->peer->move.link_failed || !length)
		return false;
	lane->arrived += length;
	from->peer->news = true;
	return true;
}

/* A note may overtake the bytes that were sent before it. */
bool roads_carry_note(struct roads *from)
{
	int index = from->link.notes_arrived;

	if (index == from->link.notes_sent || from->peer->move.link_failed ||
	    from->peer->tcp.closed)
		return false;
	from->link.notes_arrived++;
	move_hear(&from->peer->move, from->link.notes[index].kind, from->link.notes[index].note);
	from->peer->news = true;
	return true;
}

bool roads_link_is_flushed(const struct roads *roads)
{
	return roads->link.out.arrived == roads->link.out.sent &&
	       roads->link.notes_arrived == roads->link.notes_sent;
}

/* TCP. */

static int take_error(struct roads *roads)
{
	int error = roads->tcp.error;

	roads->tcp.error = 0;
	return -error;
}

static size_t tcp_room(struct move *move)
{
	const struct roads *roads = roads_of(move);

	return roads->tcp.send_buffer - (roads->tcp.out.sent - roads->tcp.out.arrived);
}

static ssize_t tcp_send(struct move *move, struct cursor *from)
{
	struct roads *roads = roads_of(move);

	if (roads->tcp.dead || roads->tcp.shut)
		return take_error(roads) ?: -EPIPE;
	if (!from->left)
		return 0;
	return (ssize_t)lane_put(&roads->tcp.out, from, tcp_room(move)) ?: -EAGAIN;
}

/* What arrived before a reset can still be read, and so can a FIN. */
static ssize_t tcp_receive(struct move *move, struct cursor *to, bool peek)
{
	struct roads *roads = roads_of(move);
	struct lane *lane = &roads->peer->tcp.out;

	if (roads->tcp.disconnected)
		return take_error(roads) ?: -ENOTCONN;
	if (lane->arrived > lane->read)
		return (ssize_t)lane_take(lane, to, peek);
	if (roads->tcp.got_fin)
		return 0;
	return roads->tcp.dead ? take_error(roads) : -EAGAIN;
}

static void tcp_guard(struct move *move, bool on)
{
	roads_of(move)->tcp.guarded = on;
}

static void tcp_shutdown(struct move *move)
{
	roads_of(move)->tcp.shut = true;
}

static void tcp_reset(struct move *move)
{
	struct roads *roads = roads_of(move);

	if (!roads->tcp.dead) {
		roads->tcp.error = ECONNRESET;
		roads->tcp.reset_due = true;
	}
	roads->tcp.dead = true;
	roads->tcp.disconnected = true;
	roads->news = true;
}

void roads_close_tcp(struct roads *roads)
{
	const struct lane *in = &roads->peer->tcp.out;

	if (roads->tcp.guarded || in->arrived > in->read)
		tcp_reset(&roads->move);
	roads->tcp.shut = true;
	roads->tcp.closed = true;
}

bool roads_carry_tcp(struct roads *from, size_t size)
{
	struct roads *to = from->peer;
	struct lane *lane = &from->tcp.out;
	size_t length = min(min(size, lane->sent - lane->arrived),
			    to->tcp.receive_buffer - (lane->arrived - lane->read));

	if (to->tcp.dead || (from->tcp.dead && !from->tcp.reset_due))
		return false;
	if (from->tcp.reset_due) {
		to->tcp.error = to->tcp.got_fin ? EPIPE : ECONNRESET;
		to->tcp.dead = true;
	} else if (length && to->tcp.closed) {
		tcp_reset(&to->move);
	} else if (length) {
		lane->arrived += length;
	} else if (from->tcp.shut && lane->arrived == lane->sent && !to->tcp.got_fin) {
		to->tcp.got_fin = true;
	} else {
		return false;
	}
	from->news = true;
	to->news = true;
	return true;
}

const struct move_io roads_io = {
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
