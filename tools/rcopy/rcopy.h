/* SPDX-License-Identifier: BSD-2-Clause */
/* rcopy's protocol. The client sends OPEN, WRITE and CLOSE, and waits for a reply to each. */
#pragma once

#include <limits.h>

#include "sockets/net.h"

enum rcopy_operation {
	RCOPY_OPEN = 1, /* The path follows, with one to eight NULs up to a multiple of 8. */
	RCOPY_CLOSE = 2,
	RCOPY_WRITE = 3, /* An 8-byte size follows; then the contents, which .length leaves out. */
	RCOPY_REPLY = 0x80,
};

/* In the sender's byte order. */
struct rcopy_header {
	uint8_t version; /* 0 */
	uint8_t operation;
	uint16_t length; /* this header included */
	uint32_t value;  /* the file's mode in OPEN; 0 or an errno in a reply */
	uint64_t id;     /* a reply repeats it */
};

struct rcopy_request {
	struct rcopy_header header;
	union {
		char path[PATH_MAX];
		uint64_t size;
	};
};

#define RCOPY_CHUNK ((size_t)256 * 1024)

/* Copies @source to @destination on the server that @net names, or exits with the cause. */
void rcopy_send(const struct net *net, const char *source, const char *destination);

_Noreturn void rcopy_serve(const struct net *net, const char *directory);
