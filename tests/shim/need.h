/* SPDX-License-Identifier: BSD-2-Clause */
/* For helpers that run outside a suite: yields a call's result, or exits with its error. */
#pragma once

#include <err.h>

static inline int need_result(long result, const char *call)
{
	if (result < 0)
		err(2, "%s", call);
	return (int)result;
}

#define need(call) need_result((call), #call)
