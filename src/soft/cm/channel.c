// SPDX-License-Identifier: BSD-2-Clause
#include "soft/cm/channel.h"

#include <fcntl.h>
#include <unistd.h>

#include "soft/cm/cm.h"
#include "soft/engine.h"
#include "soft/fault.h"
#include "soft/verbs/device.h"

#define PAGE_SLOTS 1024
#define PAGES 4096

/* By descriptor. Pages are never freed, so that every write() in the process can look unlocked. */
static _Atomic(_Atomic(struct cm_channel *) *) pages[PAGES];
static atomic_uint descriptor_limit;

/* A child of vfork shares these tables, but closes only its own copies of the descriptors. */
static pid_t owner;

struct cm_channel *cm_channel_find(int fd)
{
	if ((unsigned int)fd >= atomic_load_explicit(&descriptor_limit, memory_order_acquire))
		return NULL;

	_Atomic(struct cm_channel *) *page = pages[fd / PAGE_SLOTS];

	return page ? page[fd % PAGE_SLOTS] : NULL;
}

bool cm_is_channel(int fd)
{
	return cm_channel_find(fd) != NULL;
}

static void release(struct cm_channel *channel)
{
	if (--channel->references == 0)
		free(channel);
}

static void forget(int fd)
{
	struct cm_channel *channel = cm_channel_find(fd);

	if (!channel)
		return;
	pages[fd / PAGE_SLOTS][fd % PAGE_SLOTS] = NULL;
	channel->mailbox.fd = -1;
	while (!list_empty(&channel->ids))
		cm_id_destroy(container_of(channel->ids.next, struct cm_id, in_channel));
	release(channel);
}

static int publish(struct cm_channel *channel)
{
	int fd = channel->mailbox.fd;

	if (fd >= PAGES * PAGE_SLOTS)
		return fail(EMFILE, "soft: descriptor %d is too high for a CM channel", fd);
	if (!pages[fd / PAGE_SLOTS])
		pages[fd / PAGE_SLOTS] = calloc(PAGE_SLOTS, sizeof(*pages[0]));
	if (!pages[fd / PAGE_SLOTS])
		return -ENOMEM;
	/* A channel that had this number was closed without libc. */
	forget(fd);
	pages[fd / PAGE_SLOTS][fd % PAGE_SLOTS] = channel;
	descriptor_limit = max(descriptor_limit + 0, (unsigned int)fd + 1);
	return fd;
}

int cm_channel_open(int flags)
{
	ENGINE_SCOPE;
	int result = faults_load() ?: device_start();

	if (result < 0)
		return result;

	struct cm_channel *channel = malloc(sizeof(*channel));

	if (!channel)
		return -ENOMEM;
	*channel = (struct cm_channel){
		.generation = engine_generation,
		.references = 1,
		.user = geteuid(),
	};
	list_init(&channel->ids);
	result = mailbox_open(&channel->mailbox) ?: publish(channel);
	if (result < 0) {
		mailbox_close(&channel->mailbox);
		free(channel);
		return result;
	}
	if (flags & O_NONBLOCK)
		fcntl(result, F_SETFL, O_NONBLOCK);
	owner = getpid();
	return result;
}

void cm_channels_close(unsigned int first, unsigned int last)
{
	for (unsigned int fd = first; fd <= last && fd < descriptor_limit; fd++) {
		if (!cm_is_channel((int)fd))
			continue;
		if (getpid() != owner)
			return;

		ENGINE_SCOPE;
		forget((int)fd);
	}
}

void cm_channels_forked(void)
{
	owner = getpid();
}

/* As in the kernel, a channel outlives its descriptor for as long as a thread waits on it. */
static int await_event(struct cm_channel *channel, int cancel_state)
{
	if (list_empty(&channel->mailbox.items)) {
		links_progress();
		links_flush();
	}
	pthread_setcancelstate(cancel_state, NULL);

	int result = mailbox_wait(&channel->mailbox);

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	return result;
}

ssize_t cm_channel_write(int fd, const void *command, size_t size)
{
	struct ucma_abi_cmd_hdr header;
	ENGINE_SCOPE;
	struct cm_channel *channel = cm_channel_find(fd);

	if (!channel)
		return -EBADF;
	if (channel->generation != engine_generation || channel->user != geteuid())
		return fail(EACCES, "soft: CM channel %d was opened before a fork or setuid", fd);
	if (size < sizeof(header))
		return -EINVAL;
	memcpy(&header, command, sizeof(header));
	channel->references++;

	int result = header.cmd == UCMA_CMD_GET_EVENT ? await_event(channel, engine_scope_) : 0;

	if (result == 0)
		result = cm_execute(channel, command, size);
	release(channel);
	return result < 0 ? result : (ssize_t)size;
}
