// SPDX-License-Identifier: BSD-2-Clause
/*
 * Preloaded, it counts the sends that a process posts and the completions that it takes, on any
 * device and under any librdmacm. At exit it adds the two numbers to the file that TALLY names.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static struct ibv_context_ops real;
static atomic_ulong requests;
static atomic_ulong completions;

static int count_sends(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
	for (const struct ibv_send_wr *request = first; request; request = request->next)
		requests++;
	return real.post_send(qp, first, refused);
}

static int count_completions(struct ibv_cq *cq, int most, struct ibv_wc *taken)
{
	int count = real.poll_cq(cq, most, taken);

	if (count > 0)
		completions += (unsigned long)count;
	return count;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	typeof(ibv_open_device) *open_device = dlsym(RTLD_NEXT, __func__);
	struct ibv_context *context = open_device(device);

	if (context) {
		real = context->ops;
		context->ops.post_send = count_sends;
		context->ops.poll_cq = count_completions;
	}
	return context;
}

static __attribute__((destructor)) void report(void)
{
	const char *path = getenv("TALLY");
	FILE *file = path && requests ? fopen(path, "ae") : NULL;

	if (!file)
		return;
	fprintf(file, "%lu %lu\n", (unsigned long)requests, (unsigned long)completions);
	fclose(file);
}
