/* SPDX-License-Identifier: BSD-2-Clause */
/* A file on its way in: it has a temporary name until it is whole, and lies below one directory. */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/types.h>

struct upload {
	atomic_bool open; /* The rest is valid; a signal handler may rely on that. */
	int folder, file;
	char name[NAME_MAX + 1];
	char temporary[sizeof(".rcopy-0123456789abcdef")];
};

/* These return 0 or a negative errno: -EXDEV for a @path that leads out of the directory @root. */
int upload_open(struct upload *upload, int root, const char *path, mode_t mode);
int upload_write(struct upload *upload, const char *data, size_t size);

/* Gives the file its name. If that fails it is discarded. */
int upload_commit(struct upload *upload);

/* Does nothing unless it is open. Safe in a signal handler. */
void upload_discard(struct upload *upload);
