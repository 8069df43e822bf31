/* SPDX-License-Identifier: BSD-2-Clause */
/* Strings and arrays for commands that are short-lived, so their memory lasts until exit. */
#pragma once

#include <stddef.h>

#include "common/cli.h"

/* Zeroed, and never freed. */
void *keep(size_t count, size_t size) __attribute__((returns_nonnull));
char *text(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));

/* @head, which may be NULL, then @separator if it is not, then @tail. */
const char *text_join(const char *head, const char *separator, const char *tail);

/* @word as a shell would need it, for commands that users are to paste. */
const char *text_quoted(const char *word);

/* With a '?' for each control character. */
const char *text_printable(const char *raw);

/* Makes room for one more element in a kept array, and gives that element. */
void *array_grow(void *array_pointer, size_t *count, size_t size) __attribute__((returns_nonnull));
#define APPEND(array, count) ((typeof(array))array_grow(&(array), &(count), sizeof(*(array))))
