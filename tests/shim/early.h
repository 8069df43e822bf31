/* SPDX-License-Identifier: BSD-2-Clause */
#pragma once

/* A connection that a constructor made, and on which its client wrote "early". */
extern int early_client;
extern int early_server;

/* If set, a destructor writes "late" to it. */
extern int late_fd;
