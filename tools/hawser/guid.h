/* SPDX-License-Identifier: BSD-2-Clause */
#pragma once

#include <stdint.h>

/* One group of up to 16 digits, four of up to 4, or eight of up to 2. Anything else gives 0. */
uint64_t guid_parse(const char *text);
