// SPDX-License-Identifier: BSD-2-Clause
#include "measure.h"

#include <inttypes.h>
#include <stdio.h>

#include "util/clock.h"

size_t measure_next_size(size_t size)
{
	bool is_power = !(size & (size - 1));

	if (size == 64)
		return 128;
	return is_power ? size + size / 2 : size + size / 3;
}

uint32_t measure_transfers(size_t size)
{
	return size < 1 << 10 ? 100000 : size < 1 << 16 ? 10000 : size < 1 << 20 ? 1000 : 100;
}

/* Below ten units it keeps one decimal, if there is one. */
static struct measure_text abbreviate(uint64_t value, uint64_t base)
{
	static const char *const suffixes[] = { "", "k", "m", "g", "t" };
	struct measure_text out;
	uint64_t unit = 1;
	int rank = 0;

	for (; rank < 4 && value / unit >= base; rank++)
		unit *= base;

	uint64_t whole = value / unit, tenths = value % unit * 10 / unit;

	if (whole < 10 && tenths)
		snprintf(out.text, sizeof(out.text), "%c.%c%s", (int)('0' + whole),
			 (int)('0' + tenths), suffixes[rank]);
	else
		snprintf(out.text, sizeof(out.text), "%" PRIu64 "%s", whole, suffixes[rank]);
	return out;
}

struct measure_text measure_bytes(uint64_t bytes)
{
	return abbreviate(bytes, 1024);
}

/* Scripts read this table, so its columns are those that they know. */
void measure_print_heading(bool with_iterations)
{
	printf("%-10s%-8s%-8s%s%-8s%8s %10s%13s\n", "name", "bytes", "xfers",
	       with_iterations ? "iters   " : "", "total", "time", "Gb/sec", "usec/xfer");
	fflush(stdout);
}

void measure_print(const struct measure *measure)
{
	uint64_t bytes = measure->transfers * measure->size;
	double ns = (double)measure->elapsed_ns;
	char name[32] = "custom";

	if (measure->kind)
		snprintf(name, sizeof(name), "%s_%s", measure_bytes(measure->size).text,
			 measure->kind);
	printf("%-9s %-7s %-7s ", name, measure_bytes(measure->size).text,
	       abbreviate(measure->count, 1000).text);
	if (measure->iterations)
		printf("%-7s ", abbreviate(measure->iterations, 1000).text);
	printf("%-8s%8.2fs %9.2f %10.2f\n", measure_bytes(bytes).text, ns / NS_PER_S,
	       (double)bytes * 8 / ns, ns / NS_PER_US / (double)measure->transfers);
	fflush(stdout);
}
