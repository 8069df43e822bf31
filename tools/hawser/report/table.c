// SPDX-License-Identifier: BSD-2-Clause
#include "table.h"

#include <stdio.h>
#include <string.h>

#include "hawser/text.h"

void table_add(struct table *table, const char *const *row)
{
	for (size_t i = 0; i < table->columns; i++)
		*APPEND(table->cells, table->count) = text_printable(row[i] ?: "-");
}

void table_print(const struct table *table)
{
	int *widths = keep(table->columns, sizeof(*widths));

	for (size_t i = 0; i < table->count; i++) {
		int *width = &widths[i % table->columns];

		*width = max(*width, (int)strlen(table->cells[i]));
	}
	for (size_t i = 0; i < table->count; i++) {
		size_t column = i % table->columns;

		if (column + 1 < table->columns)
			printf("%-*s  ", widths[column], table->cells[i]);
		else
			puts(table->cells[i]);
	}
}
