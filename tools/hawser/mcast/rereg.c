// SPDX-License-Identifier: BSD-2-Clause
#include "rereg.h"

#include <signal.h>
#include <string.h>

#include "common/cli.h"
#include "util/clock.h"

#define MEMBERSHIP (UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID)

/* What it takes to create a group, which the SA deletes when its last member leaves. */
#define GROUP_PARAMETERS                                                                      \
	(UMAD_SA_MCM_COMP_MASK_QKEY | UMAD_SA_MCM_COMP_MASK_PKEY | UMAD_SA_MCM_COMP_MASK_SL | \
	 UMAD_SA_MCM_COMP_MASK_FLOW_LABEL | UMAD_SA_MCM_COMP_MASK_TCLASS |                    \
	 UMAD_SA_MCM_COMP_MASK_HOP_LIMIT | UMAD_SA_MCM_COMP_MASK_MTU_SEL |                    \
	 UMAD_SA_MCM_COMP_MASK_MTU | UMAD_SA_MCM_COMP_MASK_RATE_SEL | UMAD_SA_MCM_COMP_MASK_RATE)

/* One request in flight. Each attempt has a new transaction id, so a late reply matches nothing. */
struct slot {
	struct rereg_port *port; /* NULL if the slot is free */
	enum rereg_step step;
	uint32_t attempts, transaction;
	int64_t sent, deadline;
};

struct engine {
	struct rereg *rereg;
	struct sa_request join; /* but for the port */
	struct slot *slots;
	uint32_t transaction;
};

static volatile sig_atomic_t interrupted;

static void interrupt(int signal UNUSED)
{
	interrupted = true;
}

bool rereg_was_no_member(int leave_status)
{
	return leave_status == SA_STATUS(REQ_INVALID) || leave_status == SA_STATUS(NO_RECORDS);
}

static bool ask_for_group(struct engine *engine, struct sa_reply *reply)
{
	const struct rereg *rereg = engine->rereg;
	struct sa_request request = { .method = UMAD_METHOD_GET,
				      .components = UMAD_SA_MCM_COMP_MASK_MGID };
	int64_t deadline = deadline_after_ms(rereg->timeout_ms);

	memcpy(request.record.mgid, rereg->mgid, sizeof(rereg->mgid));
	sa_send(rereg->sa, ++engine->transaction, &request, rereg->timeout_ms);
	while (deadline_left(deadline))
		if (sa_receive(rereg->sa, reply, deadline_left_ms(deadline)) &&
		    reply->transaction == engine->transaction && reply->status != UMAD_STATUS_BUSY)
			return true;
	return false;
}

/* A join restores a group exactly as it was, but creates none that did not exist. */
static void prepare_join(struct engine *engine)
{
	const struct rereg *rereg = engine->rereg;
	struct umad_sa_mcmember_record *record = &engine->join.record;
	struct sa_reply reply;

	for (uint32_t retries = 0; !ask_for_group(engine, &reply); retries++)
		if (retries == rereg->retries)
			die("the subnet administrator at LID %d did not answer %u requests of %u ms each",
			    rereg->sa->address.lid, retries + 1, rereg->timeout_ms);
	engine->join.method = UMAD_METHOD_SET;
	engine->join.components = MEMBERSHIP | UMAD_SA_MCM_COMP_MASK_JOIN_STATE;
	if (reply.status == 0) {
		engine->join.components |= GROUP_PARAMETERS;
		*record = reply.record;
		record->mtu = umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, record->mtu);
		record->rate = umad_sa_set_rate_mtu_or_life(UMAD_SA_SELECTOR_EXACTLY, record->rate);
	}
	memcpy(record->mgid, rereg->mgid, sizeof(rereg->mgid));
	umad_sa_mcm_set_join_state(record, UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER);
}

static void attempt(struct engine *engine, struct slot *slot)
{
	struct rereg *rereg = engine->rereg;
	const __be64 gid[] = { rereg->sa->subnet_prefix, htobe64(slot->port->guid) };
	struct sa_request request = engine->join;

	memcpy(request.record.portgid, gid, sizeof(gid));
	if (slot->step != REREG_JOIN) {
		request.method =
			slot->step == REREG_LEAVE ? UMAD_SA_METHOD_DELETE : UMAD_METHOD_GET;
		request.components = MEMBERSHIP | UMAD_SA_MCM_COMP_MASK_JOIN_STATE;
	}
	rereg->requests++;
	if (slot->attempts++) {
		rereg->retried++;
		slot->port->retries++;
	}
	slot->port->status[slot->step] = SA_NO_ANSWER;
	slot->transaction = ++engine->transaction;
	slot->sent = clock_now();
	slot->deadline = slot->sent + rereg->timeout_ms * NS_PER_MS;
	sa_send(rereg->sa, slot->transaction, &request, rereg->timeout_ms);
}

static void begin(struct engine *engine, struct slot *slot, struct rereg_port *port,
		  enum rereg_step step)
{
	*slot = (struct slot){ .port = port, .step = step };
	attempt(engine, slot);
}

/* A join follows even a leave that seems to have failed: only its reply may have been lost. */
static void conclude_attempt(struct engine *engine, struct slot *slot)
{
	int status = slot->port->status[slot->step];
	bool settled = status == 0 || (slot->step == REREG_LEAVE && rereg_was_no_member(status));

	if (!settled && slot->attempts <= engine->rereg->retries)
		attempt(engine, slot);
	else if (slot->step == REREG_LEAVE)
		begin(engine, slot, slot->port, REREG_JOIN);
	else
		slot->port = NULL;
}

static void take_reply(struct engine *engine, const struct sa_reply *reply)
{
	for (struct slot *slot = engine->slots; slot < engine->slots + engine->rereg->window;
	     slot++) {
		if (!slot->port || slot->transaction != reply->transaction)
			continue;
		slot->port->status[slot->step] = reply->status;
		slot->port->latency_ns[slot->step] = clock_now() - slot->sent;
		/* A busy SA is left in peace until the deadline. */
		if (reply->status != UMAD_STATUS_BUSY)
			conclude_attempt(engine, slot);
		return;
	}
}

/* Starts the first @count ports at @step, and returns how many it started once all are through. */
static size_t run_pass(struct engine *engine, enum rereg_step step, size_t count)
{
	struct rereg *rereg = engine->rereg;
	size_t next = 0;

	for (;;) {
		struct slot *vacant = NULL, *earliest = NULL;
		struct sa_reply reply;

		for (struct slot *slot = engine->slots; slot < engine->slots + rereg->window;
		     slot++) {
			if (!slot->port)
				vacant = slot;
			else if (!earliest || slot->deadline < earliest->deadline)
				earliest = slot;
		}
		if (next == count || (interrupted && step == REREG_LEAVE))
			vacant = NULL;
		if (!vacant && !earliest)
			return next;

		/* Replies come first: one left waiting would be charged with our own delay. */
		if (sa_receive(rereg->sa, &reply,
			       vacant ? 0 : deadline_left_ms(earliest->deadline)))
			take_reply(engine, &reply);
		else if (earliest && !deadline_left(earliest->deadline))
			conclude_attempt(engine, earliest);
		else if (vacant)
			begin(engine, vacant, &rereg->ports[next++], step);
	}
}

void rereg_run(struct rereg *rereg)
{
	const struct sigaction once = { .sa_handler = interrupt,
					.sa_flags = SA_RESETHAND | SA_RESTART };
	struct engine engine = { .rereg = rereg };

	for (size_t i = 0; i < rereg->count; i++)
		for (enum rereg_step step = 0; step < REREG_STEPS; step++)
			rereg->ports[i].status[step] = SA_NOT_ASKED;
	prepare_join(&engine);
	engine.slots = allocate(rereg->window, sizeof(*engine.slots));
	sigaction(SIGINT, &once, NULL);
	sigaction(SIGTERM, &once, NULL);

	int64_t began = clock_now();
	size_t started = run_pass(&engine, REREG_LEAVE, rereg->count);

	run_pass(&engine, REREG_CONFIRM, started);
	rereg->elapsed_ns = clock_now() - began;
	rereg->interrupted = started < rereg->count;
	free(engine.slots);
}
