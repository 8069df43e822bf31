/* SPDX-License-Identifier: BSD-2-Clause */
/* The few files of the device's folder in sysfs that programs read in place of a verb. */
#pragma once

#include "soft/verbs/device.h"

#define SYSFS_GID_FOLDER "/sys/class/infiniband/" DEVICE_NAME "/ports/1/gid_attrs/"

/* @name is what follows SYSFS_GID_FOLDER. Returns a descriptor. Takes the engine's lock. */
int sysfs_open_gid_file(const char *name, int flags);
