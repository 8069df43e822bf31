/* SPDX-License-Identifier: BSD-2-Clause */
/* What the connection manager keeps for the whole process, and how that survives fork. */
#pragma once

#include "util/compiler.h"

/* Guards the device table and what is known of the kernel. Taken after an id's lock. */
extern pthread_mutex_t process_lock;

/* Never 0, and different in a child of fork: an object that has another number is inherited. */
unsigned int process_generation(void);

static inline int cancel_disable(void)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	return state;
}

static inline void cancel_restore(const int *state)
{
	pthread_setcancelstate(*state, NULL);
}

/* Every kernel command is a write(), and so would let a thread be cancelled half way. */
#define SCOPED_NO_CANCEL                                                                   \
	int PASTE(cancel_, __COUNTER__) __attribute__((cleanup(cancel_restore), unused)) = \
		cancel_disable()
