/* SPDX-License-Identifier: BSD-2-Clause */
/* Strict parsers for what users type. Each ignores white space at both ends. */
#pragma once

#include <stdint.h>

/* Drops white space from both ends, and a byte order mark, in place; returns the new start. */
char *parse_trim(char *text);

/* A decimal or 0x-prefixed whole number. -EINVAL if it is none, -ERANGE outside @low..@high. */
int parse_number(const char *text, uint64_t low, uint64_t high, uint64_t *value);

/* The same, with an optional binary unit: 4k, 64 KiB, 1MB, 2G. */
int parse_size(const char *text, uint64_t low, uint64_t high, uint64_t *value);

/* The index of @text in the NULL-terminated @words, in any letter case; else -EINVAL. */
int parse_word(const char *text, const char *const *words);
