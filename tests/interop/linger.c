// SPDX-License-Identifier: BSD-2-Clause
/*
 * Preloaded into upstream's mckey, to stop it just before it leaves its group. Its sender does not
 * wait for its sends, and rxe drops those that are still queued when the QP goes.
 */
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <signal.h>

int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
	__typeof__(rdma_leave_multicast) *leave = dlsym(RTLD_NEXT, __func__);

	raise(SIGSTOP);
	return leave(id, addr);
}
