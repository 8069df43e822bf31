/* SPDX-License-Identifier: BSD-2-Clause */
/* The standard runs' sizes and counts, which both ends must agree on, and the results table. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct measure_text {
	char text[24];
};

/* The size after @size in 64, 128, 192, 256, 384, 512, 768 and so on. */
size_t measure_next_size(size_t size);

/* How many transfers a standard run makes of @size. */
uint32_t measure_transfers(size_t size);

/* "1.5k" and the like, in powers of 1024. */
struct measure_text measure_bytes(uint64_t bytes);

struct measure {
	const char *kind; /* "lat" or "bw"; NULL for a run that the user has set */
	size_t size;
	uint32_t count;
	uint32_t iterations; /* 0 where the table has no such column */
	uint64_t transfers;  /* in both directions together */
	int64_t elapsed_ns;
};

void measure_print_heading(bool with_iterations);
void measure_print(const struct measure *measure);
