// SPDX-License-Identifier: BSD-2-Clause
#include "cma/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "cma/device.h"
#include "cma/process.h"
#include "util/error.h"

static int open_descriptor(struct kernel_features *kernel)
{
	return device_require_any() ?: discover_open(kernel);
}

int channel_open(struct channel **channel)
{
	SCOPED_NO_CANCEL;
	struct kernel_features kernel = { 0 };
	int fd = open_descriptor(&kernel);

	if (fd < 0)
		return fd;

	struct channel *made = malloc(sizeof(*made));

	if (!made) {
		close(fd);
		return fail(ENOMEM, "cannot make an event channel");
	}
	*made = (struct channel){
		.public.fd = fd,
		.kernel = kernel,
		.references = 1,
		.generation = process_generation(),
	};
	*channel = made;
	return 0;
}

struct channel *channel_get(struct channel *channel)
{
	channel->references++;
	return channel;
}

void channel_put(struct channel *channel)
{
	SCOPED_NO_CANCEL;
	if (!channel || --channel->references > 0)
		return;
	if (!channel->closed)
		close(channel->public.fd);
	free(channel);
}

bool channel_has_event(const struct channel *channel)
{
	return poll(&(struct pollfd){ .fd = channel_fd(channel), .events = POLLIN }, 1, 0) != 0;
}

bool channel_is_inherited(const struct channel *channel)
{
	return channel->generation != process_generation();
}

/* Gives the descriptor that is left over, which is @fd itself if another thread came first. */
static int swap_descriptor(struct channel *channel, int stale_fd, int fd)
{
	SCOPED_LOCK(&process_lock);
	if (channel->public.fd != stale_fd)
		return fd;
	channel->public.fd = fd;
	channel->generation = process_generation();
	return stale_fd;
}

int channel_reopen(struct channel *channel, int stale_fd)
{
	struct kernel_features kernel;
	int flags = fcntl(stale_fd, F_GETFL);
	int fd = open_descriptor(&kernel);

	if (fd < 0)
		return fd;
	if (flags >= 0 && (flags & O_NONBLOCK))
		fcntl(fd, F_SETFL, O_NONBLOCK);
	log_info("channel %d predates a fork or a change of credentials, and is now channel %d",
		 stale_fd, fd);
	/* A child may have closed all that it inherited, and so got the same number again. */
	if (fd == stale_fd)
		channel->generation = process_generation();
	else
		close(swap_descriptor(channel, stale_fd, fd));
	return 0;
}

EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct channel *channel = NULL;

	return api_result(channel_open(&channel)) < 0 ? NULL : &channel->public;
}

EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	SCOPED_NO_CANCEL;
	if (!channel)
		return;
	channel_of(channel)->closed = true;
	close(channel->fd);
	channel_put(channel_of(channel));
}
