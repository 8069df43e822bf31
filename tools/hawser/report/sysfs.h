/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads sysfs, or the tree that SYSFS_PATH names. Paths are relative to it; results are kept. */
#pragma once

#include "hawser/text.h"

/* A file's first line; NULL if it cannot be read. */
const char *sysfs_line(const char *format, ...) PRINTF_LIKE(1, 2);

/* The last part of a link's target; NULL if it is no link. */
const char *sysfs_link(const char *format, ...) PRINTF_LIKE(1, 2);

/* A folder's names, with numbers in their natural order, up to a NULL. Empty if it is absent. */
const char **sysfs_list(const char *format, ...) PRINTF_LIKE(1, 2);

/* The same, for a folder anywhere. */
const char **folder_list(const char *path);

/* The number that @line starts with, in C's notation, as in "4: ACTIVE"; else @fallback. */
long leading_number(const char *line, long fallback);
