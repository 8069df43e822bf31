// SPDX-License-Identifier: BSD-2-Clause
#include "guids.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

#include "common/cli.h"
#include "hawser/guid.h"
#include "util/parse.h"

#define LINE_MAX_BYTES 1000

struct reader {
	FILE *file;
	const char *path;
	size_t number;
	char line[LINE_MAX_BYTES + 1];
};

/* Reads a line without its comment. It may end in LF, CRLF or CR. */
static bool read_line(struct reader *reader)
{
	bool in_comment = false;
	size_t length = 0;
	int c = getc(reader->file);

	if (c == EOF)
		return false;
	reader->number++;
	for (; c != EOF && c != '\n' && c != '\r'; c = getc(reader->file)) {
		if (c == '\0')
			die("%s: line %zu holds a NUL byte; save the file as UTF-8", reader->path,
			    reader->number);
		in_comment |= c == '#';
		if (in_comment)
			continue;
		if (length == LINE_MAX_BYTES)
			die("%s: line %zu is longer than %d bytes", reader->path, reader->number,
			    LINE_MAX_BYTES);
		reader->line[length++] = c;
	}
	if (c == '\r' && (c = getc(reader->file)) != '\n')
		ungetc(c, reader->file);
	reader->line[length] = '\0';
	return true;
}

static int compare(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(uint64_t));
}

static void keep(void *node UNUSED)
{
}

size_t guids_read(const char *path, uint64_t guids[static GUIDS_MAX + 1])
{
	struct reader reader = { .file = stdin, .path = "standard input" };
	size_t count = 0;
	void *seen = NULL;

	if (strcmp(path, "-"))
		reader = (struct reader){ .file = fopen(path, "r"), .path = path };
	if (!reader.file)
		die_errno("cannot open %s", path);
	while (read_line(&reader)) {
		const char *text = parse_trim(reader.line);
		uint64_t *guid = &guids[count], **first;

		if (!*text)
			continue;
		*guid = guid_parse(text);
		if (!*guid)
			die("%s: line %zu: '%.60s' is not a port GUID, such as 0x0002c90300a1b2c3; "
			    "a comment begins with #",
			    reader.path, reader.number, text);
		first = tsearch(guid, &seen, compare);
		if (!first)
			die("out of memory");
		if (*first == guid && ++count > GUIDS_MAX)
			die("%s: line %zu: more than %d ports, which is all that a subnet holds",
			    reader.path, reader.number, GUIDS_MAX);
	}
	if (ferror(reader.file))
		die_errno("cannot read %s", reader.path);
	if (!count)
		die("%s names no port", reader.path);
	tdestroy(seen, keep);
	fclose(reader.file);
	return count;
}
