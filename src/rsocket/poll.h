/* SPDX-License-Identifier: BSD-2-Clause */
/* poll and select, over our descriptors and the kernel's together. */
#pragma once

#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <sys/select.h>

int poll_wait(struct pollfd *fds, size_t count, int64_t deadline, const sigset_t *mask);

/* @sets are those for reading, writing and urgent data. */
int select_wait(int count, fd_set *const sets[static 3], int64_t deadline, const sigset_t *mask);
/* The same with select's own time-out, which receives the time left. */
int select_wait_for(int count, fd_set *const sets[static 3], struct timeval *timeout);
