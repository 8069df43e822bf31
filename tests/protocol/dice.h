/* SPDX-License-Identifier: BSD-2-Clause */
/* Seeded chance, and an assertion that names the seed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "harness.h"
#include "util/compiler.h"

/*
 * Runs @play once for each of @count seeds. TEST_SEED=N plays that one alone, and TEST_EFFORT=N
 * plays N times as many.
 */
void dice_play(unsigned int count, void (*play)(void));

uint64_t dice_roll(void);
uint32_t dice_below(uint32_t bound);
/* From 1 to @most, with each number of digits about as likely as any other. */
uint32_t dice_size(uint32_t most);

static inline bool dice_one_in(uint32_t chances)
{
	return dice_below(chances) == 0;
}

#define dice_pick(...)                                       \
	({                                                   \
		const uint32_t choices_[] = { __VA_ARGS__ }; \
		choices_[dice_below(ARRAY_SIZE(choices_))];  \
	})

extern unsigned int dice_seed;

/* Check's own assertions make a system call each time that they pass. */
#define expect(condition)                                                        \
	do {                                                                     \
		if (!(condition))                                                \
			ck_abort_msg("TEST_SEED=%u: %s", dice_seed, #condition); \
	} while (0)
