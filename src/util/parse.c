// SPDX-License-Identifier: BSD-2-Clause
#include "util/parse.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACE " \t\r\n\v\f"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const char *skip_space(const char *text)
{
	return text + strspn(text, SPACE);
}

char *parse_trim(char *text)
{
	if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		text += strlen(BYTE_ORDER_MARK);
	text += strspn(text, SPACE);

	size_t length = strlen(text);

	while (length > 0 && strchr(SPACE, text[length - 1]))
		length--;
	text[length] = '\0';
	return text;
}

int parse_word(const char *text, const char *const *words)
{
	text = skip_space(text);
	for (int i = 0; words[i]; i++) {
		size_t length = strlen(words[i]);

		if (strncasecmp(text, words[i], length) == 0 && !*skip_space(text + length))
			return i;
	}
	return -EINVAL;
}

/* The power of two that a unit stands for. */
static int unit_shift(const char *unit)
{
	static const char *const spellings[][4] = {
		{ "", "b" },
		{ "k", "kb", "kib" },
		{ "m", "mb", "mib" },
		{ "g", "gb", "gib" },
	};

	for (int i = 0; i < 4; i++) {
		if (parse_word(unit, spellings[i]) >= 0)
			return 10 * i;
	}
	return -EINVAL;
}

static int parse(const char *text, bool with_unit, uint64_t low, uint64_t high, uint64_t *value)
{
	char *end;

	text = skip_space(text);
	text += *text == '+';
	if (!isdigit((unsigned char)*text))
		return -EINVAL;

	/* Base 0 would read 010 as eight. */
	int base = strncasecmp(text, "0x", 2) == 0 ? 16 : 10;
	int saved_errno = errno;

	errno = 0;
	uint64_t number = strtoull(text, &end, base);
	bool overflow = errno == ERANGE;

	errno = saved_errno;

	int shift = unit_shift(end);

	if (shift < 0 || (!with_unit && *skip_space(end)))
		return -EINVAL;
	if (overflow || number > high >> shift || number << shift < low)
		return -ERANGE;
	*value = number << shift;
	return 0;
}

int parse_number(const char *text, uint64_t low, uint64_t high, uint64_t *value)
{
	return parse(text, false, low, high, value);
}

int parse_size(const char *text, uint64_t low, uint64_t high, uint64_t *value)
{
	return parse(text, true, low, high, value);
}
