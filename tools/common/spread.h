/* SPDX-License-Identifier: BSD-2-Clause */
/* Percentiles of a set of durations. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* In microseconds. */
struct spread {
	double min, p50, p90, p99, max;
};

/* Sorts @ns, and takes each percentile by nearest rank. All are 0 for an empty set. */
struct spread spread_of(int64_t *ns, size_t count);
