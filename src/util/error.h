/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Inside Hawser a failure is a negative errno, logged once, where it is detected. errno itself is
 * set only at the public boundary, by api_result().
 */
#pragma once

#include <errno.h>
#include <sys/types.h>

#include "util/log.h"

/* errno as a failure. Never 0, even after a callee that forgot to set it. */
static inline int last_error(void)
{
	int error = errno;

	return error > 0 ? -error : -EIO;
}

/* Logs a cause, followed by the text of the positive errno @error, and yields -@error. */
#define fail(error, ...)                                                   \
	({                                                                 \
		int failure_ = (error);                                    \
		if (log_enabled(LOG_LEVEL_ERROR))                          \
			log_write(LOG_LEVEL_ERROR, failure_, __VA_ARGS__); \
		failure_ > 0 ? -failure_ : -EIO;                           \
	})

/* The same, for a call that has just failed and set errno. */
#define fail_errno(...) fail(errno, __VA_ARGS__)

static inline ssize_t api_size_result(ssize_t result)
{
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}

static inline int api_result(int result)
{
	return (int)api_size_result(result);
}
