/* SPDX-License-Identifier: BSD-2-Clause */
/* Making, refusing and ending connections. */
#pragma once

#include "cma/id.h"

/* Readies the QP of a locked id for the response that has come, and confirms it to the peer. */
int connect_complete(struct id *id);
