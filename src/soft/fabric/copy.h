/* SPDX-License-Identifier: BSD-2-Clause */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COPY_BULK_MIN 8192

void copy_bulk(uint8_t *to, const uint8_t *from, size_t size);

/* Copies a payload to where another processor will read it. Needs the engine's lock. */
static inline void copy_to_ring(uint8_t *to, const uint8_t *from, size_t size)
{
	if (size < COPY_BULK_MIN)
		memcpy(to, from, size);
	else
		copy_bulk(to, from, size);
}
