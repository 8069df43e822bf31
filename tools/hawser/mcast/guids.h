/* SPDX-License-Identifier: BSD-2-Clause */
/* Files of port GUIDs. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A subnet has no more unicast addresses. */
#define GUIDS_MAX 49151

/*
 * Reads @path, or standard input for "-": one GUID a line, with # comments and blank lines. Returns
 * each GUID once, in the file's order, for the caller to free. Exits at the first bad line.
 */
uint64_t *guids_read(const char *path, size_t *count);
