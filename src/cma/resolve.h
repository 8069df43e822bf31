/* SPDX-License-Identifier: BSD-2-Clause */
/* Binding and resolving, and reading back from the kernel what came of them. */
#pragma once

#include "cma/id.h"

enum {
	LEARN_ADDRESSES = 1 << 0, /* And the device, if the id has just got one. */
	LEARN_PATHS = 1 << 1,
};

/* Brings the public fields of a locked id up to date. @family is that of its addresses. */
int resolve_learn(struct id *id, int family, int what);

/* Hands the kernel a path that is known already, as a step of id_call(). Failure is no fault. */
int resolve_install_route(struct id *id, const void *paths, size_t size);
