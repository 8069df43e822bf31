// SPDX-License-Identifier: BSD-2-Clause
#include "soft/sysfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "soft/engine.h"
#include "soft/gid.h"
#include "soft/sys.h"
#include "util/parse.h"

#define FOLDER_LENGTH (sizeof("types/") - 1)

int sysfs_open_gid_file(const char *name, int flags)
{
	bool type = strncmp(name, "types/", FOLDER_LENGTH) == 0;
	uint64_t index;

	if ((!type && strncmp(name, "ndevs/", FOLDER_LENGTH) != 0) ||
	    parse_number(name + FOLDER_LENGTH, 0, GID_TABLE_SIZE - 1, &index) < 0)
		return -ENOENT;

	ENGINE_SCOPE;
	const struct gid_entry *entry = gid_at((unsigned int)index);

	if (!entry)
		return -ENOENT;

	char text[IF_NAMESIZE + 1];
	int length = snprintf(text, sizeof(text), "%s\n", type ? "RoCE v2" : entry->interface);
	int fd = memfd_create("hawser-sysfs", flags & O_CLOEXEC ? MFD_CLOEXEC : 0);
	int result = fd >= 0 && pwrite(fd, text, (size_t)length, 0) == length ? fd : last_error();

	if (result < 0)
		sys_close(fd);
	return result;
}
