// SPDX-License-Identifier: BSD-2-Clause
/*
 * Preloaded into uDAPL's programs. They unload their provider without waiting for its event thread,
 * which crashes if it is preempted at its end, on upstream's librdmacm as on ours.
 */
#include <dlfcn.h>

#include "util/compiler.h"

int dlclose(void *handle UNUSED)
{
	return 0;
}
