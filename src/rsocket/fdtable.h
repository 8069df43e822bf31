/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which descriptors are ours. Each is a real one too, which keeps its number taken. Looking up one
 * that is not ours takes no lock and makes no call, so it is safe in a signal handler.
 */
#pragma once

#include "rsocket/file.h"

/* Takes over the caller's reference, unless it fails. */
int fdtable_install(int fd, struct file *file);

bool fdtable_has(int fd);
bool fdtable_is(int fd, const struct file *file);
/* No descriptor from this one on has ever been ours. */
int fdtable_end(void);

/* Both return a reference, or NULL. */
struct file *fdtable_get(int fd);
struct file *fdtable_remove(int fd);

void fdtable_forked(void);
