// SPDX-License-Identifier: BSD-2-Clause
/*
 * Between cores that share a cache, ordinary stores are fastest. Between cores that do not, each
 * line must first be won back from the reader, and stores that bypass the caches are several times
 * faster. A virtual machine cannot see which case it is in, and it changes: so both are timed.
 */
#include "soft/fabric/copy.h"

#include <stdbool.h>

#include "soft/fabric/ring.h"
#include "util/clock.h"
#include "util/compiler.h"

#ifdef __SSE2__
#include <emmintrin.h>

#define TRIAL_PERIOD 64

static int64_t cost[2]; /* Nanoseconds for a full packet: ordinary, and bypassing. */
static unsigned int copies;

static void copy_past_caches(uint8_t *to, const uint8_t *from, size_t size)
{
	size_t whole = size - size % CACHE_LINE;

#pragma GCC unroll 4
	for (size_t at = 0; at < whole; at += sizeof(__m128i))
		_mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
	memcpy(to + whole, from + whole, size - whole);
	/* Unlike other stores, these could otherwise be overtaken by the packet's stamp. */
	_mm_sfence();
}

void copy_bulk(uint8_t *to, const uint8_t *from, size_t size)
{
	/* Bypassing also slows the reader, so it has to win clearly. */
	bool bypass = cost[false] > cost[true] + cost[true] / 4;
	unsigned int turn = copies++ % TRIAL_PERIOD;
	int64_t start = turn < 2 ? clock_now() : 0;

	if (turn < 2)
		bypass = turn;
	if ((uintptr_t)to % CACHE_LINE) {
		memcpy(to, from, size);
		return;
	}
	if (bypass)
		copy_past_caches(to, from, size);
	else
		memcpy(to, from, size);
	if (turn < 2) {
		int64_t taken = (clock_now() - start) * PACKET_PAYLOAD_MAX / (int64_t)size;

		/* An interrupt or a page fault makes one sample far too long. */
		cost[bypass] = cost[bypass] ? (3 * cost[bypass] + min(taken, 2 * cost[bypass])) / 4
					    : taken;
	}
}
#else
void copy_bulk(uint8_t *to, const uint8_t *from, size_t size)
{
	memcpy(to, from, size);
}
#endif
