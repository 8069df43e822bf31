/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The librdmacm that this program got, and the one that others would get. The reports must also run
 * when it is not Hawser's, so they reach the hawser_* calls only through this file.
 */
#pragma once

#include <rdma/hawser.h>
#include <stdbool.h>

/* The file that was loaded, and its version; NULL for the version if it is not Hawser. */
const char *library_path(void);
const char *library_version(void);

/* Sets errno on failure. */
bool library_capabilities(struct hawser_capabilities *capabilities);

/* Why the library leaves out a device; NULL if it does not, or cannot say. */
const char *library_device_problem(const char *name);

/* From now on, library_complaint() gives the latest error in the log, or else errno's text. */
void library_listen(void);
const char *library_complaint(void);

/* What the dynamic linker gives a program without a search path of its own; NULL for none. */
const char *library_for_others(void);
bool library_is_hawser(const char *path);
