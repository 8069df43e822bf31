// SPDX-License-Identifier: BSD-2-Clause
#include "rsocket/file.h"

#include "rsocket/epoll.h"

void file_init(struct file *file, const struct file_ops *ops)
{
	file->ops = ops;
	atomic_init(&file->references, 1);
	pthread_mutex_init(&file->lock, NULL);
	waitq_init(&file->waitq);
	list_init(&file->memberships);
}

void file_put(struct file *file)
{
	if (atomic_fetch_sub_explicit(&file->references, 1, memory_order_acq_rel) != 1)
		return;
	epoll_forget(file);
	file->ops->close(file);
}
