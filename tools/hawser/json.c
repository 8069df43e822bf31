// SPDX-License-Identifier: BSD-2-Clause
#include "json.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define DEPTH_MAX 16

static char closers[DEPTH_MAX];
static int depth;
static bool is_empty;

/* The length of the UTF-8 sequence that starts at @text, or 0 if it is ill-formed. */
static int sequence_length(const unsigned char *text)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	int length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
	uint32_t code = text[0] & (0x7fU >> length);

	if (text[0] < 0xc0 || text[0] >= 0xf8)
		return text[0] < 0x80;
	for (int i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	return code < least[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)
		       ? 0
		       : length;
}

static void put_text(const char *text)
{
	putchar('"');
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		int length = sequence_length(at);

		if (length == 0)
			fputs("\\ufffd", stdout);
		else if (*at == '"' || *at == '\\')
			printf("\\%c", *at);
		else if (*at < ' ' || *at == 0x7f)
			printf("\\u%04x", *at);
		else
			fwrite(at, 1, (size_t)length, stdout);
		at += length ?: 1;
	}
	putchar('"');
}

static void begin_value(const char *key)
{
	if (depth > 0)
		printf("%s\n%*s", is_empty ? "" : ",", 2 * depth, "");
	is_empty = false;
	if (key) {
		put_text(key);
		fputs(": ", stdout);
	}
}

static void begin_container(const char *key, char opener, char closer)
{
	assert(depth < DEPTH_MAX);
	begin_value(key);
	putchar(opener);
	closers[depth++] = closer;
	is_empty = true;
}

void json_object(const char *key)
{
	begin_container(key, '{', '}');
}

void json_array(const char *key)
{
	begin_container(key, '[', ']');
}

void json_end(void)
{
	assert(depth > 0);
	depth--;
	if (!is_empty)
		printf("\n%*s", 2 * depth, "");
	is_empty = false;
	putchar(closers[depth]);
	if (depth == 0)
		putchar('\n');
}

void json_null(const char *key)
{
	begin_value(key);
	fputs("null", stdout);
}

void json_string(const char *key, const char *text)
{
	if (!text) {
		json_null(key);
		return;
	}
	begin_value(key);
	put_text(text);
}

void json_integer(const char *key, int64_t value)
{
	begin_value(key);
	printf("%" PRId64, value);
}

void json_real(const char *key, double value)
{
	if (!isfinite(value)) {
		json_null(key);
		return;
	}
	begin_value(key);
	printf("%.9g", value);
}

void json_bool(const char *key, bool value)
{
	begin_value(key);
	fputs(value ? "true" : "false", stdout);
}
