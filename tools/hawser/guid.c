// SPDX-License-Identifier: BSD-2-Clause
#include "guid.h"

#include <stdlib.h>
#include <string.h>

#define GUID_DIGITS 16

uint64_t guid_parse(const char *text)
{
	size_t groups = 1;
	uint64_t guid = 0;

	if (strncasecmp(text, "0x", 2) == 0)
		text += 2;
	for (const char *c = text; *c; c++)
		groups += *c == ':';
	if (groups != 1 && groups != 4 && groups != 8)
		return 0;

	size_t width = GUID_DIGITS / groups;

	for (size_t left = groups; left--;) {
		size_t digits = strspn(text, "0123456789abcdefABCDEF");

		if (!digits || digits > width || text[digits] != (left ? ':' : '\0'))
			return 0;
		guid |= strtoull(text, NULL, 16) << (4 * width * left);
		text += digits + 1;
	}
	return guid;
}
