// SPDX-License-Identifier: BSD-2-Clause
/* The calls of <rdma/hawser.h>. */
#include <rdma/hawser.h>

#include <stdio.h>

#include "cma/channel.h"
#include "cma/device.h"
#include "cma/process.h"
#include "util/error.h"

_Static_assert((int)HAWSER_LOG_ERROR == LOG_LEVEL_ERROR && (int)HAWSER_LOG_TRACE == LOG_LEVEL_TRACE,
	       "the public levels are the log's own");

EXPORT const char *hawser_version(void)
{
	return HAWSER_VERSION;
}

EXPORT int hawser_check_version(unsigned int major, unsigned int minor, unsigned int patch)
{
	const unsigned int have[] = { HAWSER_VERSION_MAJOR, HAWSER_VERSION_MINOR,
				      HAWSER_VERSION_PATCH };
	const unsigned int want[] = { major, minor, patch };

	for (size_t i = 0; i < ARRAY_SIZE(have); i++) {
		if (have[i] != want[i])
			return have[i] > want[i];
	}
	return 1;
}

static int get_capabilities(struct hawser_capabilities *capabilities)
{
	SCOPED_NO_CANCEL;
	struct channel *channel = NULL;

	if (!capabilities || capabilities->size < sizeof(*capabilities))
		return fail(EINVAL,
			    "hawser_get_capabilities: the struct is NULL, or its size is not set");

	int result = channel_open(&channel);

	if (result < 0)
		return result;
	*capabilities = (struct hawser_capabilities){
		.size = sizeof(*capabilities),
		.kernel_abi = (uint32_t)channel->kernel.abi,
	};
	if (channel->kernel.af_ib)
		capabilities->flags |= HAWSER_CAP_AF_IB;
	if (discover_user_events(channel_fd(channel)) == 0)
		capabilities->flags |= HAWSER_CAP_USER_EVENTS;
	if (ibv_is_fork_initialized() != IBV_FORK_DISABLED)
		capabilities->flags |= HAWSER_CAP_FORK_SAFE;
	channel_put(channel);
	return 0;
}

EXPORT int hawser_get_capabilities(struct hawser_capabilities *capabilities)
{
	return api_result(get_capabilities(capabilities));
}

EXPORT int hawser_device_problem(const char *name, char *text, size_t size)
{
	SCOPED_NO_CANCEL;
	struct problem problem = { 0 };

	if (!name || (!text && size > 0))
		return api_result(fail(EINVAL, "%s: an argument is NULL", __func__));

	int result = device_problem(name, &problem);

	if (size > 0)
		snprintf(text, size, "%s", problem.error ? problem.text : "");
	return api_result(result ?: problem.error);
}

EXPORT int hawser_set_log_callback(hawser_log_callback *callback, void *context,
				   enum hawser_log_level level)
{
	if (callback && (level < HAWSER_LOG_ERROR || level > HAWSER_LOG_TRACE))
		return api_result(fail(EINVAL, "%s: %d is no level", __func__, level));
	/* The two enums have one representation. */
	log_redirect((log_sink *)callback, context, (enum log_level)level);
	return 0;
}
