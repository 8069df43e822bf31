/* SPDX-License-Identifier: BSD-2-Clause */
/* Rows of text, printed in columns as wide as their widest cell. */
#pragma once

#include <stddef.h>

struct table {
	size_t columns;
	const char **cells;
	size_t count;
};

/* Takes table->columns strings. NULL is shown as "-". */
void table_add(struct table *table, const char *const *row);
void table_print(const struct table *table);
