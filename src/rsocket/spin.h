/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Polling for a short while before a sleep. It pays only while the peer answers quickly from
 * another core, so a thread whose polling keeps failing polls ever more rarely.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Zeroed, it is ready to begin. */
struct spin {
	int64_t began;
	bool over;
};

/* Pauses for a moment and says to look again; or says that it is time to sleep. */
bool spin_again(struct spin *spin, int64_t deadline);

/* Polling is no use on one core, nor where the user has turned it off. */
bool spin_is_possible(void);
