/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An id's account of its events, and the one place where acknowledgements are counted.
 *
 * The kernel counts each event that is read, and hands over the total when an id is destroyed or
 * migrated, or a group left. Waiting for as many acknowledgements is what makes it safe to use an
 * object's address as its uid: a reader that has not yet reached the object is counted already.
 */
#pragma once

#include <rdma/rdma_cma.h>

#include "util/list.h"

struct ledger {
	pthread_mutex_t lock; /* Its own, so that an acknowledgement never waits for a command. */
	pthread_cond_t settled;
	struct list open;
	uint32_t acknowledged;
};

struct ledger_entry {
	struct list node;
	struct ledger *ledger;
	uint32_t *subtotal; /* A second count that this event belongs to, or NULL. */
	enum rdma_cm_event_type type;
};

void ledger_init(struct ledger *ledger);
void ledger_destroy(struct ledger *ledger);

void ledger_open(struct ledger *ledger, struct ledger_entry *entry, enum rdma_cm_event_type type,
		 uint32_t *subtotal);

/* The ledger, and the id around it, may be gone as soon as this returns. */
void ledger_close(struct ledger_entry *entry);

/*
 * Waits until @reported events are acknowledged: of @subtotal, or of the whole id if that is NULL.
 * If it takes long, the log names the open events as holding up @call on the id @handle.
 */
void ledger_wait(struct ledger *ledger, const uint32_t *subtotal, uint32_t reported,
		 const char *call, uint32_t handle);

/* How many events were read so far, for when the kernel can no longer say. */
uint32_t ledger_seen(struct ledger *ledger, const uint32_t *subtotal);
