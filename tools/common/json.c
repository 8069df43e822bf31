// SPDX-License-Identifier: BSD-2-Clause
#include "json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define INDENT 2

static int depth;
static bool is_empty; /* the innermost object or array */

/* The length of the valid UTF-8 sequence at @text, which is not ASCII; or 0. */
static int sequence_length(const unsigned char *text)
{
	static const uint32_t shortest[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	int length = *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : 2;
	uint32_t point = *text & (0x7f >> length);

	if (*text < 0xc0 || *text >= 0xf8)
		return 0;
	for (int i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (text[i] & 0x3f);
	}
	if (point < shortest[length] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
		return 0;
	return length;
}

static void put_string(const char *text)
{
	putchar('"');
	for (const unsigned char *c = (const unsigned char *)text; *c;) {
		int length = *c < 0x80 ? 1 : sequence_length(c);

		if (!length)
			fputs("\\ufffd", stdout);
		else if (*c == '"' || *c == '\\')
			printf("\\%c", *c);
		else if (*c < ' ' || *c == 0x7f)
			printf("\\u%04x", *c);
		else
			fwrite(c, 1, length, stdout);
		c += length ?: 1;
	}
	putchar('"');
}

static void begin_value(const char *key)
{
	if (depth)
		printf("%s\n%*s", is_empty ? "" : ",", depth * INDENT, "");
	is_empty = false;
	if (key) {
		put_string(key);
		fputs(": ", stdout);
	}
}

static void open_bracket(const char *key, char bracket)
{
	begin_value(key);
	putchar(bracket);
	depth++;
	is_empty = true;
}

static void close_bracket(char bracket)
{
	depth--;
	if (!is_empty)
		printf("\n%*s", depth * INDENT, "");
	is_empty = false;
	printf("%c%s", bracket, depth ? "" : "\n");
}

void json_begin_object(const char *key)
{
	open_bracket(key, '{');
}

void json_end_object(void)
{
	close_bracket('}');
}

void json_begin_array(const char *key)
{
	open_bracket(key, '[');
}

void json_end_array(void)
{
	close_bracket(']');
}

void json_string(const char *key, const char *value)
{
	begin_value(key);
	if (value)
		put_string(value);
	else
		fputs("null", stdout);
}

void json_integer(const char *key, int64_t value)
{
	begin_value(key);
	printf("%" PRId64, value);
}

void json_real(const char *key, double value)
{
	begin_value(key);
	if (isfinite(value))
		printf("%.9g", value);
	else
		fputs("null", stdout);
}

void json_bool(const char *key, bool value)
{
	begin_value(key);
	fputs(value ? "true" : "false", stdout);
}
