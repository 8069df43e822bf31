/* SPDX-License-Identifier: BSD-2-Clause */
/* Files of port GUIDs. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A subnet has no more unicast addresses. */
#define GUIDS_MAX 49151

/*
 * Reads @path, or standard input for "-": one GUID a line, with # comments and blank lines. Stores
 * each GUID once, in the file's order, and returns their number. Exits at the first bad line.
 */
size_t guids_read(const char *path, uint64_t guids[static GUIDS_MAX + 1]);
