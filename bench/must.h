/* SPDX-License-Identifier: BSD-2-Clause */
#pragma once

#include "common/cli.h"

/* The result of a call that reports failure by a negative one and errno. */
#define MUST(call)                              \
	({                                      \
		__auto_type result_ = (call);   \
		if (result_ < 0)                \
			die_errno("%s", #call); \
		result_;                        \
	})
