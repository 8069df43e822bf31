// SPDX-License-Identifier: BSD-2-Clause
#include "spread.h"

#include <stdlib.h>

#include "util/clock.h"

static int compare(const void *left, const void *right)
{
	int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;

	return (a > b) - (a < b);
}

static double percentile(const int64_t *sorted, size_t count, unsigned int percent)
{
	size_t rank = (count * percent + 99) / 100;

	return (double)sorted[rank ? rank - 1 : 0] / NS_PER_US;
}

struct spread spread_of(int64_t *ns, size_t count)
{
	if (!count)
		return (struct spread){ 0 };
	qsort(ns, count, sizeof(*ns), compare);
	return (struct spread){
		.min = percentile(ns, count, 0),
		.p50 = percentile(ns, count, 50),
		.p90 = percentile(ns, count, 90),
		.p99 = percentile(ns, count, 99),
		.max = percentile(ns, count, 100),
	};
}
