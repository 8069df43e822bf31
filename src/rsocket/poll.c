// SPDX-License-Identifier: BSD-2-Clause
#include <rdma/rsocket.h>

#include "util/compiler.h"

EXPORT int rpoll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	return poll(fds, nfds, timeout);
}
