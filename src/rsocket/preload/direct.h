/* SPDX-License-Identifier: BSD-2-Clause */
/* Direct mode: sockets are rsockets from the start, and become the kernel's only if they must. */
#pragma once

#include "rsocket/preload/record.h"
#include "rsocket/socket.h"

/* A negative errno if the kernel is to make this socket instead. */
int direct_socket(int domain, int type, int protocol);
int direct_accept(struct sock *listener, struct sockaddr *address, socklen_t *size, int flags);

/* These give the kernel's socket a try where RDMA fails. @file may have passed to it already. */
int direct_bind(int fd, struct file *file, const struct sockaddr *address, socklen_t size);
int direct_connect(int fd, struct file *file, const struct sockaddr *address, socklen_t size);

/* Notes a transfer for `hawser sockets`. */
void direct_count(int fd, struct sock *sock, enum direction direction, size_t count);
