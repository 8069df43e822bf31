// SPDX-License-Identifier: BSD-2-Clause
#include "upload.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define FOLDER_FLAGS (O_PATH | O_DIRECTORY | O_CLOEXEC)

static bool is_same_file(int a, int b)
{
	struct stat first, second;

	return !fstat(a, &first) && !fstat(b, &second) && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

/* Climbs from the open folder itself, so it does not matter what dots and links led to it. */
static bool is_within(int root, int folder)
{
	int here = openat(folder, ".", FOLDER_FLAGS);

	while (here >= 0 && !is_same_file(here, root)) {
		int parent = openat(here, "..", FOLDER_FLAGS);

		if (parent >= 0 && is_same_file(parent, here)) {
			close(parent);
			parent = -1;
		}
		close(here);
		here = parent;
	}
	return here >= 0 && close(here) == 0;
}

/* Opens the folder of @path. A path outside @root gets the same answer whether it exists or not. */
static int open_folder(int root, const char *path)
{
	char copy[PATH_MAX];
	char *rest = copy;
	int folder, error = 0;

	snprintf(copy, sizeof(copy), "%s", path);
	for (;;) {
		rest = dirname(rest);
		folder = openat(root, rest, FOLDER_FLAGS);
		if (folder >= 0)
			break;
		error = error ?: -errno;
		if (!strcmp(rest, ".") || !strcmp(rest, "/") || !strcmp(rest, "//"))
			return error;
	}
	if (!is_within(root, folder))
		error = -EXDEV;
	if (error)
		close(folder);
	return error ?: folder;
}

/* Only a regular file is replaced: not a device, and not a link, wherever it points. */
static int check_name(int folder, const char *name)
{
	struct stat status;

	if (!*name)
		return -EISDIR;
	if (strlen(name) > NAME_MAX)
		return -ENAMETOOLONG;
	if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW))
		return errno == ENOENT ? 0 : -errno;
	return S_ISREG(status.st_mode) ? 0 : S_ISDIR(status.st_mode) ? -EISDIR : -EEXIST;
}

static int create_temporary(struct upload *upload, mode_t mode)
{
	uint64_t nonce;

	if (getrandom(&nonce, sizeof(nonce), 0) < 0)
		return -errno;
	snprintf(upload->temporary, sizeof(upload->temporary), ".rcopy-%016" PRIx64, nonce);
	upload->file = openat(upload->folder, upload->temporary,
			      O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & ACCESSPERMS);
	return upload->file < 0 ? -errno : 0;
}

int upload_open(struct upload *upload, int root, const char *path, mode_t mode)
{
	const char *slash = strrchr(path, '/');
	const char *name = slash ? slash + 1 : path;

	upload->folder = open_folder(root, path);
	if (upload->folder < 0)
		return upload->folder;

	int error = check_name(upload->folder, name) ?: create_temporary(upload, mode);

	if (error) {
		close(upload->folder);
		return error;
	}
	snprintf(upload->name, sizeof(upload->name), "%s", name);
	upload->open = true;
	return 0;
}

int upload_write(struct upload *upload, const char *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t written = write(upload->file, data + done, size - done);

		if (written < 0)
			return -errno;
		done += written;
	}
	return 0;
}

int upload_commit(struct upload *upload)
{
	int error = 0;

	if (fsync(upload->file) ||
	    renameat(upload->folder, upload->temporary, upload->folder, upload->name))
		error = -errno;
	upload_discard(upload);
	return error;
}

void upload_discard(struct upload *upload)
{
	if (!atomic_exchange(&upload->open, false))
		return;
	unlinkat(upload->folder, upload->temporary, 0);
	close(upload->file);
	close(upload->folder);
}
