// SPDX-License-Identifier: BSD-2-Clause
#include "rsocket/flow.h"

#define SEND_CHUNK_MAX (64 * 1024)
#define RECEIVE_CHUNK_MAX (256 * 1024)

/* Buffers published at a time. The rest of a Hawser peer's table is for the residents in a recall.
 */
#define PUBLISHED_MAX 4

#define SIGNAL_EVERY 8
/* With this many works in flight the queue is busy, and sends below MERGE_BELOW wait for company.
 */
#define BUSY_AT (2 * SIGNAL_EVERY)
#define MERGE_BELOW 4096

_Static_assert(SEND_CHUNK_MAX <= WIRE_LENGTH_MASK, "a chunk fits one message");
_Static_assert(PUBLISHED_MAX + POOL_RESIDENTS <= FLOW_TARGETS, "a recall fits the table");

static bool serial_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

static struct chunk *first_chunk(const struct list *chunks)
{
	return list_first(chunks, struct chunk, node);
}

static struct chunk *next_chunk(const struct list *chunks, const struct chunk *chunk)
{
	return chunk->node.next == chunks ? NULL
					  : container_of(chunk->node.next, struct chunk, node);
}

/* The chunk that the program's next bytes go to, if it has one already. */
static struct chunk *open_chunk(const struct flow_sender *tx)
{
	if (list_empty(&tx->chunks))
		return NULL;

	struct chunk *last = container_of(tx->chunks.prev, struct chunk, node);

	return last->filled < last->end ? last : NULL;
}

static void put_first(struct pool *pool, struct list *chunks)
{
	pool_put(pool, container_of(list_pop(chunks), struct chunk, node));
}

static int refuse(struct flow *flow, const char *fault)
{
	flow->fault = fault;
	return -EPROTO;
}

/* Enters a chunk as the next that the peer fills, and returns what the peer must be told. */
static struct wire_buffer publish(struct flow_receiver *rx, struct chunk *chunk)
{
	chunk->serial = rx->published++;
	list_append(&rx->chunks, &chunk->node);
	if (!rx->filling)
		rx->filling = chunk;
	return (struct wire_buffer){ (uintptr_t)chunk->data, chunk->remote_key, chunk->size };
}

void flow_init(struct flow *flow, const struct flow_config *config, struct wire_hello *hello)
{
	*flow = (struct flow){ .config = *config, .rx.limit = config->credits };
	pool_init(&flow->tx.pool, config->source, config->send_memory, SEND_CHUNK_MAX,
		  config->send_limit);
	pool_init(&flow->rx.pool, config->source, config->receive_memory, RECEIVE_CHUNK_MAX,
		  config->receive_limit);
	list_init(&flow->tx.chunks);
	list_init(&flow->tx.announcements);
	list_init(&flow->rx.chunks);

	*hello = (struct wire_hello){
		.extended = true,
		.credits = config->credits,
		.mappings = config->mappings,
		.targets = { (uintptr_t)config->tables, config->tables_key, FLOW_TARGETS },
		.first = publish(&flow->rx, pool_take(&flow->rx.pool)),
	};
	flow->rx.slot = 1;
}

static void add_target(struct flow_sender *tx, struct wire_buffer target)
{
	tx->targets[tx->targets_known++ % FLOW_TARGETS] = target;
	tx->room += target.length;
}

void flow_start(struct flow *flow, const struct wire_hello *peer)
{
	flow->peer = *peer;
	flow->tx.limit = peer->credits;
	add_target(&flow->tx, peer->first);
}

static void empty_pool(struct pool *pool, struct list *chunks)
{
	pool_shrink(pool);
	while (!list_empty(chunks))
		put_first(pool, chunks);
}

void flow_destroy(struct flow *flow)
{
	empty_pool(&flow->tx.pool, &flow->tx.chunks);
	empty_pool(&flow->rx.pool, &flow->rx.chunks);
}

/* What the peer tells us. */

/* The peer can rewrite its tables at any time, so an entry is read once and then checked. */
static struct wire_buffer read_entry(struct wire_buffer *entry)
{
	struct wire_buffer copy = { .length = __atomic_load_n(&entry->length, __ATOMIC_ACQUIRE) };

	copy.address = *(volatile uint64_t *)&entry->address;
	copy.key = *(volatile uint32_t *)&entry->key;
	return copy;
}

static int collect_targets(struct flow *flow)
{
	struct flow_sender *tx = &flow->tx;
	struct wire_buffer *table = flow->config.tables;

	while (tx->targets_known - tx->target_in_use < FLOW_TARGETS) {
		struct wire_buffer *entry = &table[tx->targets_known % FLOW_TARGETS];
		struct wire_buffer target = read_entry(entry);

		if (!target.length)
			break;
		if (wire_buffer_wraps(target.address, target.length))
			return refuse(flow, "published a buffer that runs past the end of memory");
		/* The peer reuses the entry only after we have filled or yielded this buffer. */
		__atomic_store_n(&entry->length, 0, __ATOMIC_RELAXED);
		add_target(tx, target);
	}
	return 0;
}

static int raise_limit(struct flow *flow, uint16_t limit)
{
	if ((uint16_t)(limit - flow->tx.count) > max(flow->peer.credits, (uint16_t)INT16_MAX))
		return refuse(flow, "set a credit limit behind the messages already sent");
	flow->tx.limit = limit;
	return 0;
}

static int spend_peer_credit(struct flow *flow)
{
	if (flow->rx.count == flow->rx.limit)
		return refuse(flow, "sent more messages than it had credits for");
	flow->rx.count++;
	return 0;
}

static void close_filling(struct flow_receiver *rx)
{
	rx->filling->end = rx->filling->filled;
	rx->filling = next_chunk(&rx->chunks, rx->filling);
	rx->closed++;
}

static int data_arrived(struct flow *flow, uint32_t length)
{
	struct flow_receiver *rx = &flow->rx;
	struct chunk *chunk = rx->filling;

	if (rx->end != FLOW_OPEN)
		return refuse(flow, "sent data after the end of its stream");
	if (length == 0)
		return refuse(flow, "sent an empty data message");
	if (!chunk || length > chunk->end - chunk->filled)
		return refuse(flow, "sent more data than its buffer holds");
	if (spend_peer_credit(flow))
		return -EPROTO;

	chunk->filled += length;
	rx->unread += length;
	flow->traffic += length;
	if (chunk->filled == chunk->end)
		close_filling(rx);

	/* A full window holds the sender back, and so will buffers that two messages fill. */
	if ((!rx->filling || length >= rx->pool.size / 2) && rx->recall == RECALL_NONE &&
	    chunk->size == rx->pool.size)
		pool_grow(&rx->pool);
	return 0;
}

static int mapping_arrived(struct flow *flow, uint32_t index)
{
	if (index >= flow->config.mappings)
		return refuse(flow, "announced a mapping outside the table");

	struct wire_mapping *table =
		(void *)((struct wire_buffer *)flow->config.tables + FLOW_TARGETS);
	struct wire_mapping mapping = { *(volatile uint64_t *)&table[index].offset,
					read_entry(&table[index].buffer) };

	if (wire_buffer_wraps(mapping.offset, mapping.buffer.length) ||
	    wire_buffer_wraps(mapping.buffer.address, mapping.buffer.length))
		return refuse(flow, "announced a mapping that runs past the end of memory");
	flow->peer_mappings[index] = mapping;
	return spend_peer_credit(flow);
}

/* The mark comes before its byte, so the offset's missing high bits are those of the next one. */
static int urgent_arrived(struct flow *flow, uint32_t value)
{
	uint64_t arrived = flow->rx.consumed + flow->rx.unread;

	flow->rx.urgent_at = arrived + ((value - arrived) & WIRE_VALUE_MASK) + 1;
	return spend_peer_credit(flow);
}

static int recall_arrived(struct flow *flow, uint32_t value)
{
	struct flow_sender *tx = &flow->tx;

	if (collect_targets(flow))
		return -EPROTO;

	/* The number is cut to fit a message, and is never ahead of those that we know. */
	uint32_t behind = (tx->targets_known - value) & WIRE_VALUE_MASK;

	if (tx->recalled || behind > WIRE_VALUE_MASK / 2)
		return refuse(flow, "recalled buffers that it had not published");
	tx->recalled = true;
	tx->recalled_below = tx->targets_known - behind;
	return 0;
}

static void put_read_chunks(struct flow_receiver *rx)
{
	for (struct chunk *chunk; (chunk = first_chunk(&rx->chunks)) && chunk->taken == chunk->end;)
		put_first(&rx->pool, &rx->chunks);
}

static int yield_arrived(struct flow *flow)
{
	struct flow_receiver *rx = &flow->rx;

	if (rx->recall != RECALL_SENT)
		return refuse(flow, "yielded buffers that were not recalled");
	while (serial_before(rx->closed, rx->recall_below))
		close_filling(rx);
	put_read_chunks(rx);
	rx->recall = RECALL_NONE;
	return 0;
}

static int control_arrived(struct flow *flow, uint32_t control)
{
	enum flow_end end = FLOW_OPEN;

	if (control == WIRE_SHUTDOWN)
		end = FLOW_SHUTDOWN;
	else if (control == WIRE_DISCONNECT)
		end = FLOW_DISCONNECT;
	else if (control == WIRE_RESET && flow->peer.extended)
		end = FLOW_RESET;
	else if (control == WIRE_YIELD && flow->peer.extended)
		return yield_arrived(flow);
	if (flow->rx.end == FLOW_OPEN)
		flow->rx.whole = end == FLOW_SHUTDOWN || end == FLOW_DISCONNECT;
	flow->rx.end = max(flow->rx.end, end);
	return 0;
}

int flow_message(struct flow *flow, uint32_t message)
{
	enum wire_type type = (enum wire_type)(message >> WIRE_VALUE_BITS);
	uint32_t value = message & WIRE_VALUE_MASK;

	if (wire_is_extension(type) && !flow->peer.extended)
		return refuse(flow, "sent a message of an unknown type");

	switch (type) {
	case WIRE_DATA:
		return data_arrived(flow, value);
	case WIRE_DATA_AND_CREDITS:
		return raise_limit(flow, (uint16_t)(flow->tx.limit + (value >> WIRE_LENGTH_BITS)))
			       ?: data_arrived(flow, value & WIRE_LENGTH_MASK);
	case WIRE_RECALL:
		return recall_arrived(flow, value);
	case WIRE_CREDIT:
		return raise_limit(flow, (uint16_t)value) ?: collect_targets(flow);
	case WIRE_URGENT:
		return urgent_arrived(flow, value);
	case WIRE_MAPPING:
		return mapping_arrived(flow, value);
	case WIRE_CONTROL:
		return control_arrived(flow, value);
	default:
		return 0;
	}
}

static void put_sent_chunks(struct flow_sender *tx)
{
	for (struct chunk *chunk; (chunk = first_chunk(&tx->chunks)) &&
				  chunk->taken == chunk->end &&
				  !serial_before(tx->completed, chunk->serial);)
		put_first(&tx->pool, &tx->chunks);
}

void flow_completed(struct flow *flow, uint32_t serial)
{
	flow->tx.completed = serial;
	put_sent_chunks(&flow->tx);
}

/* What we tell the peer. */

/*
 * Upstream posts no receives for messages that cost no credit, so some of its credits stay unused
 * for them. It grants more only as its program reads; the last of a stream may dip into them, so
 * that closing never waits for a reader.
 */
static bool has_credit(const struct flow *flow)
{
	uint16_t kept = flow->peer.extended ? 0 : flow->peer.credits / 4;

	if (flow->tx.end_wanted != FLOW_OPEN)
		kept /= 4;
	return (uint16_t)(flow->tx.limit - flow->tx.count) > kept;
}

static uint16_t credits_owed(const struct flow *flow)
{
	return (uint16_t)(flow->rx.count + flow->config.credits - flow->rx.limit);
}

static bool receiving(const struct flow *flow)
{
	return flow->rx.end == FLOW_OPEN && flow->tx.end_wanted < FLOW_DISCONNECT;
}

static bool credits_due(const struct flow *flow)
{
	return credits_owed(flow) >= (flow->config.credits + 1) / 2 && receiving(flow);
}

static bool publication_due(const struct flow *flow)
{
	const struct flow_receiver *rx = &flow->rx;
	uint32_t most = rx->recall == RECALL_NONE ? PUBLISHED_MAX : FLOW_TARGETS;

	return pool_can_take(&rx->pool) && receiving(flow) &&
	       rx->published - rx->closed < min(most, flow->peer.targets.length);
}

static bool yield_due(const struct flow_sender *tx)
{
	return tx->recalled &&
	       (!tx->waiting || !serial_before(tx->target_in_use, tx->recalled_below));
}

static void set_message(struct work *work, enum wire_type type, uint32_t value)
{
	work->has_message = true;
	work->message = wire_message(type, value);
}

static bool make_credit(struct flow *flow, struct work *work)
{
	struct flow_receiver *rx = &flow->rx;
	const struct wire_buffer *table = &flow->peer.targets;
	struct chunk *chunk = publication_due(flow) ? pool_take(&rx->pool) : NULL;

	if (chunk) {
		work->to =
			(struct wire_buffer){ table->address + (uint64_t)rx->slot *
								       sizeof(struct wire_buffer),
					      table->key, sizeof(struct wire_buffer) };
		work->entry.buffer = wire_buffer_for_peer(publish(rx, chunk), flow->peer.swapped);
		rx->slot = (rx->slot + 1) % table->length;
	} else if (!credits_due(flow)) {
		return false;
	}
	rx->limit += credits_owed(flow);
	set_message(work, WIRE_CREDIT, rx->limit);
	return true;
}

/* It follows the publication of the residents, so that the peer is never left without room. */
static bool make_recall(struct flow_receiver *rx, struct work *work)
{
	if (rx->recall != RECALL_WANTED)
		return false;
	rx->recall = RECALL_SENT;
	set_message(work, WIRE_RECALL, rx->recall_below);
	return true;
}

static bool make_yield(struct flow_sender *tx, struct work *work)
{
	if (!yield_due(tx))
		return false;
	while (serial_before(tx->target_in_use, tx->recalled_below))
		tx->room -= tx->targets[tx->target_in_use++ % FLOW_TARGETS].length;
	tx->recalled = false;
	set_message(work, WIRE_CONTROL, WIRE_YIELD);
	return true;
}

static bool make_announcement(struct flow *flow, struct work *work)
{
	const struct wire_buffer *table = &flow->peer.targets;

	if (!has_credit(flow))
		return false;

	const struct flow_announcement *next =
		container_of(list_pop(&flow->tx.announcements), struct flow_announcement, node);

	work->to =
		(struct wire_buffer){ table->address +
					      (uint64_t)table->length * sizeof(struct wire_buffer) +
					      (uint64_t)next->index * sizeof(struct wire_mapping),
				      table->key, sizeof(struct wire_mapping) };
	work->entry.mapping = wire_mapping_for_peer(next->mapping, flow->peer.swapped);
	flow->tx.count++;
	set_message(work, WIRE_MAPPING, next->index);
	return true;
}

/* Moves waiting bytes into a work: as many as one chunk holds and @to has room for. */
static void take_waiting(struct flow *flow, struct wire_buffer *to, struct work *work)
{
	struct flow_sender *tx = &flow->tx;
	struct chunk *chunk = tx->posting;
	uint32_t length = min(chunk->filled - chunk->taken, to->length);

	work->to = (struct wire_buffer){ to->address, to->key, length };
	work->from = chunk->data + chunk->taken;
	work->local_key = chunk->local_key;
	to->address += length;
	to->length -= length;
	chunk->taken += length;
	chunk->serial = tx->posted + 1;
	tx->waiting -= length;
	flow->traffic += length;
	if (chunk->taken == chunk->end) {
		work->signalled = true;
		tx->posting = next_chunk(&tx->chunks, chunk);
	}
	if (!tx->waiting)
		tx->hurried = false;
}

static bool make_data(struct flow *flow, struct work *work)
{
	struct flow_sender *tx = &flow->tx;
	struct wire_buffer *target = &tx->targets[tx->target_in_use % FLOW_TARGETS];

	if (tx->direct.length) {
		take_waiting(flow, &tx->direct, work);
		return true;
	}
	if (!has_credit(flow) ||
	    (tx->posted - tx->completed >= BUSY_AT && tx->waiting < MERGE_BELOW && !tx->hurried))
		return false;

	take_waiting(flow, target, work);
	if (!target->length)
		tx->target_in_use++;
	tx->count++;
	if (flow->peer.extended) {
		uint32_t increase = min((uint32_t)credits_owed(flow), WIRE_INCREASE_MAX);

		flow->rx.limit += (uint16_t)increase;
		set_message(work, WIRE_DATA_AND_CREDITS,
			    increase << WIRE_LENGTH_BITS | work->to.length);
	} else {
		set_message(work, WIRE_DATA, work->to.length);
	}
	return true;
}

static bool make_urgent(struct flow *flow, struct work *work)
{
	if (!has_credit(flow))
		return false;
	set_message(work, WIRE_URGENT, (uint32_t)(flow->tx.urgent_at - 1));
	flow->tx.urgent_at = 0;
	flow->tx.count++;
	return true;
}

static bool make_end(struct flow *flow, struct work *work)
{
	struct flow_sender *tx = &flow->tx;

	if (tx->end_sent == tx->end_wanted)
		return false;
	tx->end_sent = tx->end_wanted;
	work->signalled = true;
	if (tx->end_sent == FLOW_SHUTDOWN)
		set_message(work, WIRE_CONTROL, WIRE_SHUTDOWN);
	else if (tx->end_sent == FLOW_RESET && flow->peer.extended)
		set_message(work, WIRE_CONTROL, WIRE_RESET);
	else
		set_message(work, WIRE_CONTROL, WIRE_DISCONNECT);
	return true;
}

static bool make_probe(struct flow_sender *tx, struct work *work)
{
	work->signalled = tx->probe_wanted;
	return tx->probe_wanted;
}

/* What must arrive in order: mappings and marks before the data that they concern, and the end
 * last. */
static bool make_ordered(struct flow *flow, struct work *work)
{
	if (!list_empty(&flow->tx.announcements))
		return make_announcement(flow, work);
	if (flow->tx.urgent_at)
		return make_urgent(flow, work);
	return flow->tx.waiting ? make_data(flow, work) : make_end(flow, work);
}

static bool is_over(const struct flow *flow)
{
	return flow->tx.end_sent >= FLOW_DISCONNECT || flow->rx.end >= FLOW_DISCONNECT;
}

bool flow_next_work(struct flow *flow, struct work *work)
{
	struct flow_sender *tx = &flow->tx;
	uint32_t depth = flow->config.queue_depth;

	if (tx->posted - tx->completed >= depth || is_over(flow))
		return false;

	*work = (struct work){ .serial = tx->posted + 1 };
	if (!make_credit(flow, work) && !make_recall(&flow->rx, work) && !make_yield(tx, work) &&
	    !make_ordered(flow, work) && !make_probe(tx, work))
		return false;

	tx->posted++;
	if (tx->posted - tx->signalled >= min((uint32_t)SIGNAL_EVERY, depth))
		work->signalled = true;
	if (work->signalled) {
		tx->signalled = tx->posted;
		tx->probe_wanted = false;
	}
	return true;
}

bool flow_is_held_up(const struct flow *flow)
{
	const struct flow_sender *tx = &flow->tx;

	if (is_over(flow))
		return false;
	if (tx->waiting || tx->end_sent != tx->end_wanted || !list_empty(&tx->announcements))
		return true;
	return tx->posted - tx->completed >= flow->config.queue_depth &&
	       (publication_due(flow) || credits_due(flow) || tx->recalled || tx->probe_wanted ||
		flow->rx.recall == RECALL_WANTED);
}

/* What the program asks of us. */

static size_t accept_bytes(struct flow_sender *tx, struct cursor *from, size_t most)
{
	struct chunk *chunk = open_chunk(tx);

	if (!most)
		return 0;
	if (!chunk) {
		/* Small chunks make many messages, and two of them cannot keep a queue full. */
		if (most > tx->pool.size || !pool_can_take(&tx->pool))
			pool_grow(&tx->pool);
		chunk = pool_take(&tx->pool);
		if (!chunk)
			return 0;
		list_append(&tx->chunks, &chunk->node);
	}

	uint32_t length = (uint32_t)min(most, (size_t)(chunk->end - chunk->filled));

	cursor_gather(from, chunk->data + chunk->filled, length);
	chunk->filled += length;
	if (!tx->waiting)
		tx->posting = chunk;
	tx->waiting += length;
	return length;
}

size_t flow_send(struct flow *flow, struct cursor *from)
{
	struct flow_sender *tx = &flow->tx;
	size_t length = accept_bytes(tx, from, (size_t)min((uint64_t)from->left, tx->room));

	tx->room -= length;
	tx->accepted += length;
	return length;
}

void flow_mark_urgent(struct flow *flow)
{
	flow->tx.urgent_at = flow->tx.accepted;
}

size_t flow_write_at(struct flow *flow, struct cursor *from, struct wire_buffer to)
{
	struct flow_sender *tx = &flow->tx;

	if (tx->waiting) {
		tx->hurried = true;
		return 0;
	}
	to.length = (uint32_t)accept_bytes(tx, from, min(from->left, (size_t)to.length));
	tx->direct = to;
	return to.length;
}

bool flow_can_send(const struct flow *flow)
{
	return flow->tx.room && (open_chunk(&flow->tx) || pool_can_take(&flow->tx.pool));
}

void flow_announce(struct flow *flow, struct flow_announcement *announcement)
{
	list_append(&flow->tx.announcements, &announcement->node);
}

size_t flow_receive(struct flow *flow, struct cursor *to, size_t most)
{
	struct flow_receiver *rx = &flow->rx;
	struct chunk *chunk = first_chunk(&rx->chunks);

	if (!chunk)
		return 0;

	uint32_t length =
		(uint32_t)min(min(to->left, most), (size_t)(chunk->filled - chunk->taken));

	cursor_scatter(to, chunk->data + chunk->taken, length);
	chunk->taken += length;
	rx->unread -= length;
	rx->consumed += length;
	put_read_chunks(rx);
	return length;
}

size_t flow_peek(const struct flow *flow, struct cursor to, size_t skip, size_t most)
{
	size_t wanted = to.left = min(to.left, most);

	list_for_each(const struct chunk, chunk, &flow->rx.chunks, node) {
		size_t skipped = min(skip, (size_t)(chunk->filled - chunk->taken));
		size_t at = chunk->taken + skipped;

		cursor_scatter(&to, chunk->data + at, min(to.left, chunk->filled - at));
		skip -= skipped;
	}
	return wanted - to.left;
}

void flow_finish(struct flow *flow, enum flow_end end)
{
	if (flow->tx.end_sent >= FLOW_DISCONNECT)
		return;
	flow->tx.end_wanted = max(flow->tx.end_wanted, end);
	flow->tx.hurried = true;
	/* A mapping that upstream has no credit for must not keep the end from it. */
	while (end >= FLOW_DISCONNECT && !list_empty(&flow->tx.announcements))
		list_pop(&flow->tx.announcements);
}

void flow_abort(struct flow *flow)
{
	flow->tx.waiting = 0;
	flow->tx.urgent_at = 0;
	flow_finish(flow, FLOW_RESET);
}

bool flow_is_delivered(const struct flow *flow)
{
	const struct flow_sender *tx = &flow->tx;

	return !tx->waiting && tx->end_sent == tx->end_wanted && tx->completed == tx->posted;
}

void flow_probe(struct flow *flow)
{
	flow->tx.probe_wanted = true;
}

static bool receiver_can_shrink(const struct flow *flow)
{
	const struct flow_receiver *rx = &flow->rx;

	if (!pool_is_grown(&rx->pool) || rx->recall != RECALL_NONE)
		return false;
	return rx->end != FLOW_OPEN || (flow->peer.extended && !rx->unread && receiving(flow));
}

bool flow_can_shrink(const struct flow *flow)
{
	return pool_is_grown(&flow->tx.pool) || receiver_can_shrink(flow);
}

static void shrink_sender(struct flow_sender *tx)
{
	struct chunk *chunk = open_chunk(tx);

	pool_shrink(&tx->pool);
	if (chunk && !pool_is_resident(&tx->pool, chunk)) {
		chunk->end = chunk->filled;
		tx->probe_wanted |= tx->signalled != tx->posted;
		put_sent_chunks(tx);
	}
}

static void shrink_receiver(struct flow_receiver *rx)
{
	pool_shrink(&rx->pool);
	if (rx->end == FLOW_OPEN) {
		rx->recall = RECALL_WANTED;
		rx->recall_below = rx->published;
		return;
	}
	while (rx->filling)
		close_filling(rx);
	put_read_chunks(rx);
}

void flow_shrink(struct flow *flow)
{
	shrink_sender(&flow->tx);
	if (receiver_can_shrink(flow))
		shrink_receiver(&flow->rx);
}
