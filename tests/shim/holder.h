/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The plan and the progress of a connection that two holders keep under load in both directions.
 * They are in shared memory, so that a holder can be replaced by another process or program.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* The descriptors that a holder inherits. */
enum {
	BOARD_FD = 100,
	LISTENER_FD,
};

/* What a holder does with its descriptor in mid-stream. */
enum handover {
	HANDOVER_NONE,
	HANDOVER_FORK_AND_CLOSE,
	HANDOVER_FORK_AND_WAIT,
	HANDOVER_DAEMONISE,
	HANDOVER_EXEC,
	HANDOVER_FORK_AND_EXEC,
	HANDOVER_VFORK_AND_EXEC,
	HANDOVER_SPAWN,
	HANDOVER_STDIO,
	HANDOVER_STDIN,
	HANDOVER_PASS,
	HANDOVER_COUNT,
};

/* How it ends its writing. All but the first wait for the peer's end, as they must on TCP. */
enum ending {
	ENDING_SHUTDOWN,
	ENDING_CLOSE,
	ENDING_EXIT,
	ENDING_ABRUPT_EXIT,
	ENDING_COUNT,
};

struct holder {
	unsigned int seed;
	enum handover handover;
	enum ending ending;
	bool awaits_move; /* .offset counts from the move, and not from the start. */
	size_t offset;
	size_t tail; /* What it writes once nothing else is left to happen. */

	int fd;
	atomic_bool moved;
	atomic_bool reached_offset;
	atomic_bool handed_over;
	size_t total; /* 0 until it is known. */
	atomic_size_t sent;
	atomic_size_t got;
	bool read_ended;
	bool write_ended;
	int error;
};

struct board {
	struct holder holders[2]; /* The first accepts, the second connects. */
	atomic_bool endless;
};
