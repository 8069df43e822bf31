// SPDX-License-Identifier: BSD-2-Clause
#include "text.h"

#include <ctype.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define SHELL_SAFE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%"

/* The chain keeps every block reachable, for leak checkers. */
static struct block {
	struct block *next;
	alignas(max_align_t) char bytes[];
} * blocks;

void *keep(size_t count, size_t size)
{
	struct block *block = allocate(1, sizeof(*block) + count * size);

	block->next = blocks;
	blocks = block;
	return block->bytes;
}

char *text(const char *format, ...)
{
	va_list arguments;
	char *made;

	va_start(arguments, format);
	if (vasprintf(&made, format, arguments) < 0)
		die("out of memory");
	va_end(arguments);

	size_t size = strlen(made) + 1;
	char *kept = memcpy(keep(size, 1), made, size);

	free(made);
	return kept;
}

const char *text_join(const char *head, const char *separator, const char *tail)
{
	return head ? text("%s%s%s", head, separator, tail) : tail;
}

const char *text_quoted(const char *word)
{
	if (*word && !word[strspn(word, SHELL_SAFE)])
		return word;

	char *quoted = keep(4 * strlen(word) + 3, 1);
	char *end = stpcpy(quoted, "'");

	for (; *word; word++) {
		if (*word == '\'')
			end = stpcpy(end, "'\\''");
		else
			*end++ = *word;
	}
	*end = '\'';
	return quoted;
}

const char *text_printable(const char *raw)
{
	char *copy = text("%s", raw);

	for (char *at = copy; *at; at++)
		*at = iscntrl((unsigned char)*at) ? '?' : *at;
	return copy;
}

void *array_grow(void *array_pointer, size_t *count, size_t size)
{
	char *array;

	memcpy(&array, array_pointer, sizeof(array));
	/* The room is always the next power of two. */
	if ((*count & (*count - 1)) == 0) {
		char *larger = keep(max(2 * *count, (size_t)1), size);

		if (*count > 0)
			memcpy(larger, array, *count * size);
		array = larger;
		memcpy(array_pointer, &array, sizeof(array));
	}
	return array + size * (*count)++;
}
