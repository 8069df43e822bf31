// SPDX-License-Identifier: BSD-2-Clause
/* Preloaded into a few programs that otherwise lose races with the software devices. */
#include <dlfcn.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* mckey does not wait for its sends, and rxe drops those that are still queued when the QP goes. */
int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
	__typeof__(rdma_leave_multicast) *real = dlsym(RTLD_NEXT, __func__);

	raise(SIGSTOP);
	return real(id, addr);
}

/*
 * ucmatose sends as soon as it has accepted, and siw fails a connect whose reply has data behind
 * it. On the one processor that siw's tests have, any sleep lets the other end read the reply.
 */
int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	__typeof__(rdma_accept) *real = dlsym(RTLD_NEXT, __func__);
	int result = real(id, conn_param);

	if (!result && id->verbs->device->transport_type == IBV_TRANSPORT_IWARP)
		poll(NULL, 0, 100);
	return result;
}

static int count_listens(const char *trace)
{
	FILE *file = fopen(trace, "r");
	char line[1024];
	int count = 0;

	while (file && fgets(line, sizeof(line), file))
		count += strstr(line, ": LISTEN took") != NULL;
	if (file)
		fclose(file);
	return count;
}

/*
 * perftest's server listens anew for its second connection, and its client trusts a sleep to come
 * later. Here each connect waits for its own listen to show in the trace that SERVER_TRACE names.
 */
int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	__typeof__(rdma_connect) *real = dlsym(RTLD_NEXT, __func__);
	const char *trace = getenv("SERVER_TRACE");
	static int connects;

	for (connects++; trace && count_listens(trace) < connects;)
		poll(NULL, 0, 10);
	return real(id, conn_param);
}
