/* SPDX-License-Identifier: BSD-2-Clause */
/* Writes one indented JSON value to standard output. @key is NULL outside an object. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void json_begin_object(const char *key);
void json_end_object(void);
void json_begin_array(const char *key);
void json_end_array(void);

/* NULL gives null. A byte that is not part of valid UTF-8 becomes U+FFFD. */
void json_string(const char *key, const char *value);
void json_integer(const char *key, int64_t value);
void json_real(const char *key, double value);
void json_bool(const char *key, bool value);
