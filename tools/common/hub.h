/* SPDX-License-Identifier: BSD-2-Clause */
/* One thread's wait for the CM events and work completions of any number of connections. */
#pragma once

#include <stdbool.h>

#include "cm.h"

struct hub_device;

/* An id with its queues and one registered buffer. The id's context points here. */
struct link {
	struct rdma_cm_id *id;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *buffer;
};

struct link_options {
	uint32_t sends, receives; /* the queues' depths */
	size_t buffer_size;
	unsigned int access;       /* remote rights to the buffer */
	unsigned int create_flags; /* IBV_QP_CREATE_* */
	bool own_qp;               /* the tool moves the QP through its states, not the library */
};

struct hub {
	struct rdma_event_channel *channel;
	struct hub_device *devices;
	size_t device_count;
	size_t turn;           /* of the devices, so that a busy one starves no other */
	struct link *draining; /* its CQ is armed, but may hold earlier completions */
	bool has_event;        /* @event waits until that CQ is empty */
	struct rdma_cm_event event;
};

enum notice_kind {
	NOTICE_EVENT,
	NOTICE_COMPLETION,
	NOTICE_TIMEOUT
};

struct notice {
	enum notice_kind kind;
	struct link *link; /* NULL for a listener's events, which include connection requests */
	union {
		struct rdma_cm_event event; /* already acknowledged */
		struct ibv_wc completion;
	};
};

void hub_open(struct hub *hub);

/* Its ids must be gone. */
void hub_close(struct hub *hub);

/*
 * Sleeps until something happens, or for @timeout_ms if that is not negative. A link's completions
 * come before any later event of it, so DISCONNECTED never overtakes the last message.
 * Harmless events are left out.
 */
struct notice hub_wait(struct hub *hub, int timeout_ms);

/* Makes queues and buffer for link->id, which has a device. Returns false, having said why. */
bool link_open(struct hub *hub, struct link *link, const struct link_options *options);

/* Destroys what exists of @link, its id included. */
void link_close(struct hub *hub, struct link *link);

/*
 * Post work on a range of the buffer; wr_id comes back as the range's offset. @request gives the
 * opcode and the remote side. They return 0, or -1 with errno.
 */
int link_receive(struct link *link, size_t offset, uint32_t length);
int link_send(struct link *link, size_t offset, uint32_t length, struct ibv_send_wr request);
