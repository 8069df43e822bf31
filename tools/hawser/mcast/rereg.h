/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes many ports out of a multicast group and back in, with many requests in flight. */
#pragma once

#include "sa.h"

#define REREG_WINDOW_MAX 1024

enum rereg_step {
	REREG_LEAVE,
	REREG_JOIN,
	REREG_CONFIRM,
	REREG_STEPS
};

struct rereg_port {
	uint64_t guid;
	int status[REREG_STEPS];         /* of the last attempt */
	int64_t latency_ns[REREG_STEPS]; /* of the last answer; 0 if there was none */
	uint32_t retries;
};

struct rereg {
	/* The caller sets these, and each port's GUID. */
	struct sa *sa;
	uint8_t mgid[16];
	uint32_t timeout_ms, retries, window;
	struct rereg_port *ports;
	size_t count;

	uint64_t requests, retried;
	int64_t elapsed_ns;
	bool interrupted;
};

/*
 * Exits if the SA does not answer at all. After SIGINT or SIGTERM no further port leaves, and those
 * that have left still rejoin.
 */
void rereg_run(struct rereg *rereg);

/* The SA refuses to remove a port that is no member, which is no fault here. */
bool rereg_was_no_member(int leave_status);
