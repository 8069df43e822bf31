// SPDX-License-Identifier: BSD-2-Clause
/* A flow whose peer sends any message, and writes anything into its tables. */
#include "end.h"

#define CREDITS 16
#define FIRST_BUFFER (FLOW_RECEIVE_RESIDENT / POOL_RESIDENTS)
#define MESSAGE(type, value) ((uint32_t)(type) << WIRE_VALUE_BITS | (value))
#define PUBLISH MESSAGE(WIRE_CREDIT, WIRE_CREDIT_PUBLISHES | CREDITS)

static struct ours *victim(struct wire_hello peer)
{
	struct ours *ours = ours_create((struct end_config){
		.depth = 16, .credits = CREDITS, .send_limit = 1 << 18, .receive_limit = 1 << 20 });

	flow_start(&ours->flow, &peer);
	return ours;
}

static struct wire_hello honest_hello(bool extended)
{
	return (struct wire_hello){
		.extended = extended,
		.credits = CREDITS,
		.mappings = END_MAPPINGS,
		.targets = { 0x1000, 1, FLOW_TARGETS },
		.first = { 0x2000, 2, 4096 },
	};
}

/* Every entry of both tables is .entry. The last message is the one to refuse. */
static const struct {
	const char *fault;
	uint32_t messages[2];
	unsigned int repeats; /* Of the first message. */
	bool plain;
	struct wire_mapping entry;
} offences[] = {
	{ "empty data", .messages = { 0, MESSAGE(WIRE_DATA, 0) } },
	{ "empty data", .messages = { 0, MESSAGE(WIRE_DATA_AND_CREDITS, 0) } },
	{ "more data than", .messages = { 0, MESSAGE(WIRE_DATA, FIRST_BUFFER + 1) } },
	{ "more data than", .messages = { 0, MESSAGE(WIRE_DATA, WIRE_VALUE_MASK) } },
	{ "more data than", .messages = { FIRST_BUFFER - 1, 2 }, .repeats = 1 },
	{ "more data than", .messages = { FIRST_BUFFER, 1 }, .repeats = 1 },
	{ "had credits for", .messages = { 1, 1 }, .repeats = CREDITS },
	{ "had credits for", .messages = { 1, MESSAGE(WIRE_URGENT, 99) }, .repeats = CREDITS },
	{ "had credits for", .messages = { 1, MESSAGE(WIRE_MAPPING, 0) }, .repeats = CREDITS },
	{ "after the end", .messages = { MESSAGE(WIRE_CONTROL, WIRE_SHUTDOWN), 1 }, .repeats = 1 },
	{ "after the end", .messages = { MESSAGE(WIRE_CONTROL, WIRE_RESET), 1 }, .repeats = 1 },
	{ "limit behind", .messages = { 0, MESSAGE(WIRE_CREDIT, 0xffff) } },
	{ "empty buffer", .messages = { 0, PUBLISH } },
	{ "end of memory", .messages = { 0, PUBLISH }, .entry.buffer = { UINT64_MAX - 3, 1, 8 } },
	{ "end of memory", .messages = { 0, MESSAGE(WIRE_CREDIT, CREDITS) }, .plain = true,
	  .entry.buffer = { UINT64_MAX - 3, 1, 8 } },
	{ "the table holds", .messages = { PUBLISH, PUBLISH }, .repeats = FLOW_TARGETS - 1,
	  .entry.buffer = { 0x3000, 1, 8 } },
	{ "outside the table", .messages = { 0, MESSAGE(WIRE_MAPPING, END_MAPPINGS) } },
	{ "end of memory", .messages = { 0, MESSAGE(WIRE_MAPPING, 1) },
	  .entry = { UINT64_MAX - 3, { 0x3000, 1, 8 } } },
	{ "end of memory", .messages = { 0, MESSAGE(WIRE_MAPPING, 1) },
	  .entry.buffer = { UINT64_MAX - 3, 1, 8 } },
	{ "had not published", .messages = { 0, MESSAGE(WIRE_RECALL, 2) } },
	{ "again before", .messages = { MESSAGE(WIRE_RECALL, 1), MESSAGE(WIRE_RECALL, 1) },
	  .repeats = 1 },
	{ "not recalled", .messages = { 0, MESSAGE(WIRE_CONTROL, WIRE_YIELD) } },
	{ "unknown type", .messages = { 0, MESSAGE(WIRE_DATA_AND_CREDITS, 1) }, .plain = true },
	{ "unknown type", .messages = { 0, MESSAGE(WIRE_RECALL, 1) }, .plain = true },
	{ "unknown type", .messages = { 0, MESSAGE(WIRE_URGENT, 1) }, .plain = true },
};

static struct wire_buffer *targets_of(struct flow *flow)
{
	return flow->config.tables;
}

static struct wire_mapping *mappings_of(struct flow *flow)
{
	return (struct wire_mapping *)(targets_of(flow) + FLOW_TARGETS);
}

START_TEST(each_offence_is_refused_and_named)
{
	struct ours *ours = victim(honest_hello(!offences[_i].plain));
	struct flow *flow = &ours->flow;

	for (size_t i = 0; i < FLOW_TARGETS; i++)
		targets_of(flow)[i] = offences[_i].entry.buffer;
	for (size_t i = 0; i < END_MAPPINGS; i++)
		mappings_of(flow)[i] = offences[_i].entry;
	for (unsigned int i = 0; i < offences[_i].repeats; i++)
		ck_assert_int_eq(flow_message(flow, offences[_i].messages[0]), 0);

	size_t unread = flow->rx.unread;

	ck_assert_int_eq(flow_message(flow, offences[_i].messages[1]), -EPROTO);
	ck_assert_msg(strstr(flow->fault, offences[_i].fault), "the peer %s", flow->fault);
	ck_assert_uint_eq(flow->rx.unread, unread);
	ours->end.ops->destroy(&ours->end);
}
END_TEST

START_TEST(what_the_protocol_leaves_open_is_ignored)
{
	struct ours *ours = victim(honest_hello(false));
	struct flow *flow = &ours->flow;

	ck_assert_int_eq(flow_message(flow, MESSAGE(WIRE_IGNORED, 12345)), 0);
	ck_assert_int_eq(flow_message(flow, MESSAGE(WIRE_CONTROL, 1)), 0);
	ck_assert_int_eq(flow_message(flow, MESSAGE(WIRE_CONTROL, WIRE_RESET)), 0);
	ck_assert_int_eq(flow_message(flow, MESSAGE(WIRE_CONTROL, WIRE_YIELD)), 0);
	ck_assert_int_eq(flow_message(flow, MESSAGE(WIRE_CREDIT, 1 << 16 | 20)), 0);
	ck_assert_int_eq(flow->rx.end, FLOW_OPEN);
	ck_assert_uint_eq(flow->tx.limit, 20);
	ours->end.ops->destroy(&ours->end);
}
END_TEST

static uint64_t wild_address(void)
{
	return dice_one_in(100) ? UINT64_MAX - dice_size(1 << 20) : dice_roll() >> 1;
}

static struct wire_buffer wild_buffer(void)
{
	return (struct wire_buffer){ wild_address(), (uint32_t)dice_roll(),
				     dice_one_in(100) ? 0 : dice_size(UINT32_MAX) };
}

/* Pure noise is refused at once, so most messages are near to what the flow would accept. */
static uint32_t plausible_message(const struct flow *flow)
{
	const struct chunk *filling = flow->rx.filling;
	uint32_t space = filling ? filling->end - filling->filled : 1;
	uint32_t length = dice_one_in(2) ? space : dice_size(space);
	uint32_t limit = (uint16_t)(flow->tx.count + dice_size(INT16_MAX) - 1);
	bool has_place = flow->tx.targets_known - flow->tx.target_in_use < FLOW_TARGETS;

	switch (dice_below(flow->peer.extended ? 10 : 6)) {
	case 0:
		return wire_message(WIRE_CREDIT, limit | (has_place ? WIRE_CREDIT_PUBLISHES : 0));
	case 1:
		return wire_message(WIRE_MAPPING, dice_below(END_MAPPINGS));
	case 2:
		return wire_message(WIRE_CONTROL, dice_below(300));
	case 6:
		return wire_message(WIRE_URGENT, (uint32_t)dice_roll());
	case 7:
		return wire_message(WIRE_RECALL, flow->tx.targets_known + 1 - dice_size(1000));
	case 8:
		if (flow->rx.recall == RECALL_SENT)
			return wire_message(WIRE_CONTROL, WIRE_YIELD);
		return wire_message(WIRE_DATA_AND_CREDITS,
				    dice_below(3) << WIRE_LENGTH_BITS | length);
	default:
		return wire_message(WIRE_DATA, length);
	}
}

static void misbehave(struct flow *flow)
{
	uint32_t message = plausible_message(flow);

	if (dice_one_in(30))
		message ^= 1U << dice_below(32);
	if (dice_one_in(100))
		message = (uint32_t)dice_roll();
	targets_of(flow)[flow->tx.targets_known % FLOW_TARGETS] = wild_buffer();
	mappings_of(flow)[dice_below(END_MAPPINGS)] =
		(struct wire_mapping){ wild_address(), wild_buffer() };

	/* A link stops at the first refusal. Going on shows that a refusal spoils nothing. */
	flow->fault = NULL;

	int result = flow_message(flow, message);

	expect(result == (flow->fault ? -EPROTO : 0));
}

/* Whatever it is told, a flow sends only from its own buffers, and within its queue. */
static void drain(struct ours *ours)
{
	struct flow *flow = &ours->flow;
	struct work work;

	while (flow_next_work(flow, &work)) {
		expect(flow->tx.posted - flow->tx.completed <= flow->config.queue_depth);
		expect(!wire_buffer_wraps(work.to.address, work.to.length));
		if (work.from)
			nic_resolve(&ours->end.nic,
				    (struct wire_buffer){ (uintptr_t)work.from, work.local_key,
							  work.to.length });
		else
			expect(work.to.length <= sizeof(work.entry));
		expect(!work.from || work.to.length);
	}
	if (dice_one_in(4))
		flow_completed(flow, flow->tx.signalled);
}

static void use(struct flow *flow)
{
	static uint8_t data[100000];
	struct iovec room = { data, dice_size(sizeof(data)) };
	struct cursor cursor = { &room, 0, room.iov_len };
	struct wire_buffer mapped = flow->peer_mappings[dice_below(END_MAPPINGS)].buffer;

	switch (dice_below(8)) {
	case 0:
	case 1:
		flow_send(flow, &cursor);
		break;
	case 2:
		flow_write_at(flow, &cursor, mapped);
		break;
	case 3:
		flow_peek(flow, cursor, dice_size(1 << 20), SIZE_MAX);
		break;
	case 4:
		if (dice_one_in(4))
			flow_shrink(flow);
		break;
	default:
		while (cursor.left && flow->rx.unread)
			expect(flow_receive(flow, &cursor, SIZE_MAX));
	}
}

static void expect_sound(const struct ours *ours)
{
	const struct flow *flow = &ours->flow;
	size_t unread = 0;
	uint64_t room = 0;

	list_for_each(const struct chunk, chunk, &flow->rx.chunks, node) {
		expect(chunk->taken <= chunk->filled && chunk->filled <= chunk->end &&
		       chunk->end <= chunk->size);
		unread += chunk->filled - chunk->taken;
	}
	expect(flow->rx.unread == unread);
	expect(flow->tx.targets_known - flow->tx.target_in_use <= FLOW_TARGETS);
	for (uint32_t i = flow->tx.target_in_use; i != flow->tx.targets_known; i++)
		room += flow->tx.targets[i % FLOW_TARGETS].length;
	expect(flow->tx.room + flow->tx.waiting == room + flow->tx.direct.length);
	expect(ours->lent <= flow->config.send_limit + flow->config.receive_limit);
}

static void play(void)
{
	struct wire_hello hello = honest_hello(!dice_one_in(3));

	hello.credits = (uint16_t)dice_size(UINT16_MAX);
	hello.targets.length = 1 + dice_size(UINT32_MAX - 1);
	hello.first.length = dice_size(UINT32_MAX);

	struct ours *ours = victim(hello);

	ours->refusals = dice_pick(0, 0, 4);
	for (int moves = 0; moves < 1000; moves++) {
		if (dice_one_in(2))
			misbehave(&ours->flow);
		else
			use(&ours->flow);
		if (dice_one_in(2))
			drain(ours);
		expect_sound(ours);
	}
	ours->end.ops->destroy(&ours->end);
}

START_TEST(no_message_or_entry_harms_a_flow)
{
	dice_play(500, play);
}
END_TEST

Suite *test_suite(void)
{
	Suite *suite = suite_create("hostile");
	TCase *group = tcase_create("hostile");

	tcase_add_loop_test(group, each_offence_is_refused_and_named, 0, ARRAY_SIZE(offences));
	tcase_add_test(group, what_the_protocol_leaves_open_is_ignored);
	tcase_add_test(group, no_message_or_entry_harms_a_flow);
	suite_add_tcase(suite, group);
	return suite;
}
