// SPDX-License-Identifier: BSD-2-Clause
/* hawser mcast-rereg in a build without the feature `mad`. */
#include "common/cli.h"
#include "hawser/commands.h"

int command_mcast_rereg(int argc UNUSED, char **argv UNUSED)
{
	die("this build has no mcast-rereg; it needs libibumad and libibmad, and -Dmad=enabled");
}
