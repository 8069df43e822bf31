// SPDX-License-Identifier: BSD-2-Clause
#include "cma/ledger.h"

#include <errno.h>
#include <inttypes.h>

#include "util/clock.h"
#include "util/log.h"

#define PATIENCE_S 3

void ledger_init(struct ledger *ledger)
{
	pthread_condattr_t attributes;

	pthread_condattr_init(&attributes);
	pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
	pthread_cond_init(&ledger->settled, &attributes);
	pthread_condattr_destroy(&attributes);
	pthread_mutex_init(&ledger->lock, NULL);
	list_init(&ledger->open);
	ledger->acknowledged = 0;
}

void ledger_destroy(struct ledger *ledger)
{
	pthread_cond_destroy(&ledger->settled);
	pthread_mutex_destroy(&ledger->lock);
}

void ledger_open(struct ledger *ledger, struct ledger_entry *entry, enum rdma_cm_event_type type,
		 uint32_t *subtotal)
{
	SCOPED_LOCK(&ledger->lock);
	entry->ledger = ledger;
	entry->subtotal = subtotal;
	entry->type = type;
	list_append(&ledger->open, &entry->node);
}

void ledger_close(struct ledger_entry *entry)
{
	struct ledger *ledger = entry->ledger;

	SCOPED_LOCK(&ledger->lock);
	list_remove(&entry->node);
	ledger->acknowledged++;
	if (entry->subtotal)
		(*entry->subtotal)++;
	pthread_cond_broadcast(&ledger->settled);
}

static void name_open_events(struct ledger *ledger, const uint32_t *subtotal, const char *call,
			     uint32_t handle)
{
	list_for_each(struct ledger_entry, entry, &ledger->open, node) {
		if (!subtotal || entry->subtotal == subtotal)
			log_error("id %" PRIu32 ": %s is waiting for rdma_ack_cm_event on its %s",
				  handle, call, rdma_event_str(entry->type));
	}
}

void ledger_wait(struct ledger *ledger, const uint32_t *subtotal, uint32_t reported,
		 const char *call, uint32_t handle)
{
	const uint32_t *count = subtotal ?: &ledger->acknowledged;
	struct timespec patience = clock_to_timespec(deadline_after(PATIENCE_S, 0));
	bool named = false;

	SCOPED_LOCK(&ledger->lock);
	/* Both counts wrap. */
	while ((int32_t)(reported - *count) > 0) {
		if (named) {
			pthread_cond_wait(&ledger->settled, &ledger->lock);
		} else if (pthread_cond_timedwait(&ledger->settled, &ledger->lock, &patience) ==
			   ETIMEDOUT) {
			name_open_events(ledger, subtotal, call, handle);
			named = true;
		}
	}
}

uint32_t ledger_seen(struct ledger *ledger, const uint32_t *subtotal)
{
	SCOPED_LOCK(&ledger->lock);
	uint32_t seen = subtotal ? *subtotal : ledger->acknowledged;

	list_for_each(struct ledger_entry, entry, &ledger->open, node)
		seen += !subtotal || entry->subtotal == subtotal;
	return seen;
}
