// SPDX-License-Identifier: BSD-2-Clause
#include "sysfs.h"

#include <dirent.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define LINE_SIZE 256

/* Declares @path, from the calling function's @format and its arguments. */
#define FORMAT_PATH(path, format)             \
	char path[PATH_MAX];                  \
	va_list arguments;                    \
	va_start(arguments, format);          \
	format_path(path, format, arguments); \
	va_end(arguments)

static PRINTF_LIKE(2, 0) void format_path(char path[static PATH_MAX], const char *format,
					  va_list arguments)
{
	int length = snprintf(path, PATH_MAX, "%.1024s/", secure_getenv("SYSFS_PATH") ?: "/sys");

	vsnprintf(path + length, PATH_MAX - (size_t)length, format, arguments);
}

const char *sysfs_line(const char *format, ...)
{
	FORMAT_PATH(path, format);
	FILE *file = fopen(path, "re");
	char line[LINE_SIZE];

	if (!file)
		return NULL;

	bool found = fgets(line, sizeof(line), file);

	fclose(file);
	return found ? text("%.*s", (int)strcspn(line, "\r\n"), line) : NULL;
}

const char *sysfs_link(const char *format, ...)
{
	FORMAT_PATH(path, format);
	char target[PATH_MAX] = "";

	return readlink(path, target, sizeof(target) - 1) > 0 ? text("%s", basename(target)) : NULL;
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

const char **folder_list(const char *path)
{
	struct dirent **entries = NULL;
	int count = max(scandir(path, &entries, is_visible, versionsort), 0);
	const char **names = keep((size_t)count + 1, sizeof(*names));

	for (int i = 0; i < count; i++) {
		names[i] = text("%s", entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	return names;
}

const char **sysfs_list(const char *format, ...)
{
	FORMAT_PATH(path, format);

	return folder_list(path);
}

long leading_number(const char *line, long fallback)
{
	char *end;
	long number = line ? strtol(line, &end, 0) : 0;

	return line && end != line ? number : fallback;
}
