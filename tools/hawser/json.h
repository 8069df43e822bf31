/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writes one JSON document to standard output. Each value takes the @key that it has in the
 * enclosing object, or NULL in an array and at the top.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each ends at the matching json_end(). */
void json_object(const char *key);
void json_array(const char *key);
void json_end(void);

/* NULL @text gives null. Bytes that are not UTF-8 become U+FFFD. */
void json_string(const char *key, const char *text);
void json_integer(const char *key, int64_t value);
void json_real(const char *key, double value); /* null unless it is finite */
void json_bool(const char *key, bool value);
void json_null(const char *key);
