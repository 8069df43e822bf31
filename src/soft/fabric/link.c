// SPDX-License-Identifier: BSD-2-Clause
#include "soft/fabric/link.h"

#include <sched.h>
#include <string.h>

#include "soft/fabric/node.h"
#include "soft/sys.h"
#include "util/log.h"

/* Far more than the answers that an honest peer's queues can have outstanding and unread. */
#define JOBS_MAX (1U << 20)

/*
 * No wake-up is lost because both sides store, fence, and then load: a sender its packet and the
 * receiver's flags, a receiver its flags and the ring. At least one sees what the other stored.
 */
#define peek(object) atomic_load_explicit(object, memory_order_relaxed)
#define poke(object, value) atomic_store_explicit(object, value, memory_order_relaxed)

struct stored_packet {
	struct link_job job;
	enum wake wake;
	struct packet packet;
	uint8_t payload[];
};

struct link links[LINKS_MAX];
atomic_uint link_count;

/* Links that were written or read under this hold of the lock. */
static struct list dirty = LIST_INITIALIZER(dirty);

static bool attentive_now;
static uint32_t armed_count[WAKE_ALWAYS];
static unsigned int first_served;

static bool is_loop(const struct link *link)
{
	return link->ours == link->theirs;
}

static void watch_next_record(struct link *link)
{
	poke(&link->expected_stamp, link->consumed ^ link->salt);
	poke(&link->next_stamp, &ring_record(link->in, link->consumed)->stamp);
}

void link_activate(struct link *link, int side, uint64_t salt, bool to_self)
{
	int other = to_self ? side : !side;

	link->ours = &link->memory->sides[side];
	link->theirs = &link->memory->sides[other];
	link->out = link->memory->rings[side];
	link->in = link->memory->rings[other];
	link->salt = salt | 1; /* Positions are even, so no stamp is zero. */
	link->consumed = link->last_record = link->produced = link->nudge_before = 0;
	link->peer_consumed = 0;
	link->wake = WAKE_NEVER;
	link->held.type = 0;
	link->job_count = 0;
	link->stalled_since = 0;
	list_init(&link->dirty);
	list_init(&link->jobs);
	list_init(&link->waiters);
	for (size_t i = 0; i < ARRAY_SIZE(armed_count); i++)
		poke(&link->ours->armed[i], armed_count[i] != 0);
	link->ours->attentive = attentive_now;
	link->state = LINK_UP;
	watch_next_record(link);
}

void link_deactivate(struct link *link)
{
	if (link->state != LINK_UP)
		return;
	link->state = LINK_BROKEN;
	link->next_stamp = NULL;
	link->room_signal = NULL;
	list_remove(&link->dirty);
}

void link_break(struct link *link, const char *reason)
{
	if (link->state != LINK_UP)
		return;
	log_error("soft: dropping the link to node %u: %s", link->node, reason);
	link_deactivate(link);
	node_reap_soon();
}

static bool is_queue(enum wake wake)
{
	return wake > WAKE_IF_ASLEEP && wake < WAKE_IF_ANY_ARMED;
}

static enum wake wake_for_both(enum wake a, enum wake b)
{
	return a != b && is_queue(a) && is_queue(b) ? WAKE_IF_ANY_ARMED : max(a, b);
}

static void touch(struct link *link, enum wake wake)
{
	link->wake = wake_for_both(link->wake, wake);
	if (list_empty(&link->dirty) && link->state == LINK_UP)
		list_append(&dirty, &link->dirty);
}

static void ring_bell(struct link *link)
{
	if (!peek(&link->theirs->rung) && !atomic_exchange(&link->theirs->rung, 1))
		sys_signal(link->their_bell);
}

/* Tells the peer of new packets and new room, if it needs telling. */
static void notify(struct link *link)
{
	struct ring_side *theirs = link->theirs;
	enum wake wake = link->wake;

	link->wake = WAKE_NEVER;
	fence(memory_order_seq_cst);

	unsigned int attentive = peek(&theirs->attentive);
	unsigned int wants_room = peek(&theirs->wants_room);

	if (unlikely((attentive | wants_room | peek(&theirs->rung)) > 1))
		link_break(link, "its flags were overwritten");
	else if (wake == WAKE_ALWAYS || (!attentive && (wake != WAKE_NEVER || wants_room)) ||
		 (wake > WAKE_IF_ASLEEP && peek(&theirs->armed[wake])))
		ring_bell(link);
}

static bool has_room(const struct link *link, uint64_t span)
{
	return link->produced + span - peek(&link->peer_consumed) <= RING_SIZE;
}

static void read_peer_position(struct link *link)
{
	uint64_t before = peek(&link->peer_consumed);
	uint64_t now = atomic_load_explicit(&link->theirs->consumed, memory_order_acquire);

	if (now - before > link->produced - before)
		link_break(link, "its read position was overwritten");
	else
		poke(&link->peer_consumed, now);
}

static bool find_room(struct link *link, uint64_t span)
{
	read_peer_position(link);
	if (!has_room(link, span) && !peek(&link->room_signal)) {
		poke(&link->ours->wants_room, 1);
		poke(&link->room_signal, &link->theirs->consumed);
		fence(memory_order_seq_cst);
		read_peer_position(link);
	}
	if (has_room(link, span))
		return link->state == LINK_UP;
	touch(link, WAKE_IF_ASLEEP);
	return false;
}

void *link_reserve(struct link *link, uint32_t size)
{
	uint64_t span = record_span(size);

	if (unlikely(link->state != LINK_UP || (!has_room(link, span) && !find_room(link, span))))
		return NULL;
	return ring_record(link->out, link->produced)->payload;
}

void link_commit(struct link *link, const struct packet *packet, enum wake wake)
{
	struct record *record = ring_record(link->out, link->produced);

	record->packet = *packet;
	atomic_store_explicit(&record->stamp, link->produced ^ link->salt, memory_order_release);
	link->produced += record_span(packet->size);
	atomic_store_explicit(&link->ours->produced, link->produced, memory_order_release);
	touch(link, wake);
}

int64_t link_stalled_for(struct link *link)
{
	uint64_t position = peek(&link->peer_consumed);

	if (!link->stalled_since || link->stalled_at != position) {
		link->stalled_since = clock_now();
		link->stalled_at = position;
	}
	return clock_now() - link->stalled_since;
}

void link_expect_service(struct link *link)
{
	link->nudge_before = link->produced;
}

void link_wait(struct link *link, struct link_waiter *waiter)
{
	if (list_empty(&waiter->node))
		list_append(&link->waiters, &waiter->node);
}

static bool try_send(struct link *link, const struct packet *packet, const void *payload,
		     enum wake wake)
{
	void *room = link_reserve(link, packet->size);

	if (!room)
		return false;
	if (payload)
		memcpy(room, payload, packet->size);
	link_commit(link, packet, wake);
	return true;
}

static bool send_stored(struct link *link, struct link_job *job)
{
	struct stored_packet *stored = container_of(job, struct stored_packet, job);

	return try_send(link, &stored->packet, stored->payload, stored->wake);
}

static void append_job(struct link *link, struct link_job *job)
{
	list_append(&link->jobs, &job->node);
	if (++link->job_count > JOBS_MAX)
		link_break(link, "it sends requests and reads no answers");
}

static void send_in_order(struct link *link, const struct packet *packet, const void *payload,
			  enum wake wake)
{
	if (likely(list_empty(&link->jobs) && try_send(link, packet, payload, wake)))
		return;

	struct stored_packet *stored = malloc(sizeof(*stored) + packet->size);

	if (!stored) {
		link_break(link, "no memory is left for its packets");
		return;
	}
	*stored = (struct stored_packet){ .job.run = send_stored, .wake = wake, .packet = *packet };
	if (payload)
		memcpy(stored->payload, payload, packet->size);
	append_job(link, &stored->job);
}

static void release_held(struct link *link)
{
	if (!link->held.type)
		return;
	send_in_order(link, &link->held, NULL, link->held_wake);
	link->held.type = 0;
}

void link_send(struct link *link, const struct packet *packet, const void *payload, enum wake wake)
{
	release_held(link);
	send_in_order(link, packet, payload, wake);
}

void link_queue(struct link *link, struct link_job *job)
{
	release_held(link);
	if (list_empty(&link->jobs) && job->run(link, job))
		free(job);
	else
		append_job(link, job);
}

void link_acknowledge(struct link *link, const struct packet *packet, enum wake wake)
{
	if (link->held.type && link->held.dest == packet->dest)
		wake = wake_for_both(wake, link->held_wake);
	else
		release_held(link);
	link->held = *packet;
	link->held_wake = wake;
}

static void run_jobs(struct link *link)
{
	while (!list_empty(&link->jobs)) {
		struct link_job *job = container_of(link->jobs.next, struct link_job, node);

		if (!job->run(link, job))
			return;
		list_pop(&link->jobs);
		link->job_count--;
		free(job);
	}
}

/* A waiter that fills the ring again goes to the back, so that all get their turn. */
static void resume_waiters(struct link *link)
{
	struct list turn = LIST_INITIALIZER(turn);

	list_splice(&turn, &link->waiters);
	while (!list_empty(&turn) && list_empty(&link->waiters)) {
		struct link_waiter *waiter =
			container_of(list_pop(&turn), struct link_waiter, node);

		waiter->resume(waiter);
	}
	list_splice(&turn, &link->waiters);
	list_splice(&link->waiters, &turn);
}

static void use_room(struct link *link)
{
	link->waiters_first = !link->waiters_first;
	read_peer_position(link);
	if (link->waiters_first)
		resume_waiters(link);
	run_jobs(link);
	if (!link->waiters_first)
		resume_waiters(link);
	if (list_empty(&link->jobs) && list_empty(&link->waiters)) {
		poke(&link->ours->wants_room, 0);
		poke(&link->room_signal, NULL);
	}
}

static const struct record *next_record(const struct link *link)
{
	const struct record *record = ring_record(link->in, link->consumed);
	uint64_t stamp = atomic_load_explicit(&record->stamp, memory_order_acquire);

	return stamp == (link->consumed ^ link->salt) ? record : NULL;
}

/*
 * Takes at most one ring's worth, so that a flood cannot keep the lock. Whatever lies beyond that
 * was written after the caller's flags became visible, and so rings the bell by itself.
 */
static void receive(struct link *link, const atomic_uint *count, unsigned int enough)
{
	uint64_t start = link->consumed;
	uint64_t reported = start;
	const struct record *record;

	while (link->consumed - start < RING_SIZE && (record = next_record(link))) {
		struct packet packet = record->packet;

		/* Keeps the compiler from reading the ring again in place of the copy. */
		atomic_signal_fence(memory_order_seq_cst);
		if (unlikely(packet.size > PACKET_PAYLOAD_MAX))
			link_break(link, "it sent an oversized packet");
		else
			link_deliver(link, &packet, record->payload);
		if (unlikely(link->state != LINK_UP))
			return;
		link->last_record = link->consumed;
		link->consumed += record_span(packet.size);
		atomic_store_explicit(&link->ours->consumed, link->consumed, memory_order_release);
		if (count && peek(count) >= enough)
			break;
		if (link->consumed - reported >= RING_SIZE / 4 && !is_loop(link)) {
			reported = link->consumed;
			release_held(link);
			notify(link);
		}
	}
	if (link->consumed == start || link->state != LINK_UP)
		return;
	watch_next_record(link);
	release_held(link);
	touch(link, WAKE_NEVER);
}

static uint64_t progress(struct link *link, const atomic_uint *count, unsigned int enough)
{
	uint64_t before = link->consumed + link->produced;

	if (link->state == LINK_UP)
		receive(link, count, enough);
	if (peek(&link->room_signal))
		use_room(link);
	return link->consumed + link->produced - before;
}

uint64_t links_progress(void)
{
	uint64_t moved = 0;

	links_for_each(link) moved += progress(link, NULL, 0);
	return moved;
}

void links_progress_until(const atomic_uint *count, unsigned int enough)
{
	unsigned int total = peek(&link_count);

	for (unsigned int served = 0; served < total && peek(count) < enough; served++) {
		if (++first_served >= total)
			first_served = 0;
		progress(&links[first_served], count, enough);
	}
}

bool links_pending(void)
{
	links_for_each(link)
	{
		_Atomic uint64_t *stamp = peek(&link->next_stamp);
		_Atomic uint64_t *room = peek(&link->room_signal);

		if (stamp && peek(stamp) == peek(&link->expected_stamp))
			return true;
		if (room && peek(room) != peek(&link->peer_consumed))
			return true;
	}
	return false;
}

void links_flush(void)
{
	while (!list_empty(&dirty)) {
		struct link *link = container_of(list_pop(&dirty), struct link, dirty);

		if (is_loop(link))
			progress(link, NULL, 0);
		else
			notify(link);
	}
}

void links_audit(void)
{
	links_for_each(link)
	{
		if (link->state != LINK_UP)
			continue;

		/* The position follows the stamp, so it may be one record behind. */
		uint64_t produced = link->theirs->produced;

		if (produced != link->consumed && produced != link->last_record &&
		    !next_record(link))
			link_break(link, "its ring was overwritten");
	}
}

void links_set_attentive(bool attentive)
{
	attentive_now = attentive;
	links_for_each(link) if (link->state == LINK_UP) poke(&link->ours->attentive, attentive);
	fence(memory_order_seq_cst);
}

static void count_armed(enum wake index, bool armed)
{
	armed_count[index] += armed ? 1 : -1;
	if (armed_count[index] != (armed ? 1 : 0))
		return;
	links_for_each(link) if (link->state == LINK_UP) poke(&link->ours->armed[index], armed);
}

void links_set_armed(enum wake queue, bool armed)
{
	count_armed(queue, armed);
	count_armed(WAKE_IF_ANY_ARMED, armed);
	if (armed)
		fence(memory_order_seq_cst);
}

void links_answer_bells(void)
{
	links_for_each(link) if (link->state == LINK_UP && peek(&link->ours->rung))
		poke(&link->ours->rung, 0);
	fence(memory_order_seq_cst);
}

void links_nudge(void)
{
	links_for_each(link)
	{
		if (link->state != LINK_UP || link->nudge_before <= peek(&link->peer_consumed))
			continue;
		/* Not into peer_consumed: a sender that waits for room must see that change. */
		if (peek(&link->theirs->consumed) < link->nudge_before && !is_loop(link))
			ring_bell(link);
		link->nudge_before = 0;
	}
}

bool links_share_cpu(void)
{
	int cpu = sched_getcpu() + 1;
	bool shared = false;

	links_for_each(link)
	{
		if (link->state != LINK_UP || is_loop(link))
			continue;
		if (peek(&link->ours->cpu) != cpu)
			poke(&link->ours->cpu, cpu);
		shared |= peek(&link->theirs->cpu) == cpu;
	}
	return shared;
}

void links_forked(void)
{
	list_init(&dirty);
	attentive_now = false;
	first_served = 0;
}
