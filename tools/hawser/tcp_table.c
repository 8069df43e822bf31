// SPDX-License-Identifier: BSD-2-Clause
#include "tcp_table.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cli.h"

#define HEX_PER_WORD 8

/* The columns of /proc/net/tcp that matter. */
enum {
	COLUMN_LOCAL = 1,
	COLUMN_PEER,
	COLUMN_STATE,
	COLUMN_INODE = 9,
	COLUMN_COUNT,
};

/* The kernel prints an address as 32-bit numbers in the host's byte order, then the port. */
static bool parse_address(const char *text, int family, union sockaddr_any *address)
{
	uint32_t words[4] = { 0 };
	size_t count = family == AF_INET ? 1 : ARRAY_SIZE(words);

	if (strcspn(text, ":") != count * HEX_PER_WORD || !text[count * HEX_PER_WORD])
		return false;
	for (size_t i = 0; i < count; i++, text += HEX_PER_WORD) {
		char word[HEX_PER_WORD + 1] = "";

		memcpy(word, text, HEX_PER_WORD);
		words[i] = (uint32_t)strtoul(word, NULL, 16);
	}
	*address = (union sockaddr_any){ .sa.sa_family = (sa_family_t)family };
	if (family == AF_INET)
		address->in.sin_addr.s_addr = words[0];
	else
		memcpy(&address->in6.sin6_addr, words, sizeof(words));
	sockaddr_set_port(&address->sa, htons((uint16_t)strtoul(text + 1, NULL, 16)));
	sockaddr_unmap(address);
	return true;
}

static bool parse_line(char *line, int family, struct tcp_entry *entry)
{
	const char *columns[COLUMN_COUNT];
	char *rest = NULL;

	for (int i = 0; i < COLUMN_COUNT; i++) {
		columns[i] = strtok_r(i ? NULL : line, " ", &rest);
		if (!columns[i])
			return false;
	}

	unsigned long state = strtoul(columns[COLUMN_STATE], NULL, 16);

	entry->inode = strtoull(columns[COLUMN_INODE], NULL, 10);
	return entry->inode && state != TCP_LISTEN && state != TCP_SYN_SENT && state != TCP_CLOSE &&
	       parse_address(columns[COLUMN_LOCAL], family, &entry->local) &&
	       parse_address(columns[COLUMN_PEER], family, &entry->peer);
}

static void append(struct tcp_table *table, const struct tcp_entry *entry)
{
	bool full = (table->count & (table->count - 1)) == 0;

	if (full) {
		struct tcp_entry *grown =
			reallocarray(table->entries, 2 * table->count ?: 1, sizeof(*entry));

		if (!grown)
			die("out of memory");
		table->entries = grown;
	}
	table->entries[table->count++] = *entry;
}

static void read_family(struct tcp_table *table, pid_t pid, int family)
{
	struct tcp_entry entry;
	char text[512];

	snprintf(text, sizeof(text), "/proc/%d/net/tcp%s", pid, family == AF_INET ? "" : "6");

	FILE *file = fopen(text, "re");

	if (!file) {
		/* The process has just gone: the next one must not inherit an empty table. */
		if (family == AF_INET)
			table->network = 0;
		return;
	}
	while (fgets(text, sizeof(text), file))
		if (parse_line(text, family, &entry))
			append(table, &entry);
	fclose(file);
}

static int by_inode(const void *left, const void *right)
{
	const struct tcp_entry *a = left, *b = right;

	return (a->inode > b->inode) - (a->inode < b->inode);
}

const struct tcp_entry *tcp_table_find(struct tcp_table *table, pid_t pid, int fd)
{
	struct stat network, file;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, fd);
	if (stat(path, &file) != 0 || !S_ISSOCK(file.st_mode))
		return NULL;
	snprintf(path, sizeof(path), "/proc/%d/ns/net", pid);
	if (stat(path, &network) != 0)
		return NULL;
	if (network.st_ino != table->network) {
		table->network = network.st_ino;
		table->count = 0;
		read_family(table, pid, AF_INET);
		read_family(table, pid, AF_INET6);
		if (table->count)
			qsort(table->entries, table->count, sizeof(*table->entries), by_inode);
	}
	if (!table->count)
		return NULL;
	return bsearch(&(struct tcp_entry){ .inode = file.st_ino }, table->entries, table->count,
		       sizeof(*table->entries), by_inode);
}

void tcp_table_destroy(struct tcp_table *table)
{
	free(table->entries);
}
