/* SPDX-License-Identifier: BSD-2-Clause */
/* One round of measurement: many connections are taken through each step together. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "cmtime.h"
#include "team.h"

/* How long a step may go without progress. */
#define STALL_SECONDS 30

enum step {
	STEP_CREATE,
	STEP_BIND,
	STEP_ADDRESS,
	STEP_ROUTE,
	STEP_QP,
	STEP_CONNECT,
	STEP_DISCONNECT,
	STEP_DESTROY,
	STEPS
};

struct connection {
	struct rdma_cm_id *id;
	struct ibv_qp *qp;
	int fd; /* in the TCP baseline */
	uint32_t retries;
	/* Atomic, because the thread that takes an event is not the one that asked for it. */
	_Atomic int64_t began[STEPS], ended[STEPS];
};

struct round {
	/* The caller sets these. */
	const struct team *team;
	struct rdma_event_channel *channel; /* non-blocking */
	const struct rdma_addrinfo *address;
	int tcp_listener;
	bool real_qps;
	uint32_t qp_delay_us; /* what a simulated QP takes to create, and to move */

	uint32_t count;
	struct connection *connections;
	atomic_uint done[STEPS];
	atomic_uint accepted;
	atomic_bool on_iwarp;
	pthread_mutex_t cq_lock;
	struct ibv_cq *cq;
};

/* Starts a step on one connection. round_finish() ends it, at once or upon an event. */
typedef void step_action(struct round *round, struct connection *connection);

/* Returns when @step has ended on every connection. @action is NULL if events begin it too. */
void round_step(struct round *round, enum step step, step_action *action);
void round_finish(struct round *round, struct connection *connection, enum step step);

/* Prints the times of the steps that were taken. */
void round_report(const struct round *round);

/* Where @connection goes: listeners are taken in rotation. */
struct sockaddr *round_destination(const struct round *round, const struct connection *connection);

void rdma_round(struct round *round);
void rdma_round_event(struct round *round, const struct rdma_cm_event *event);

/* Returns a TCP socket that listens at @address, whose port it fills in. */
int tcp_listen(struct sockaddr *address);
void tcp_round(struct round *round);
