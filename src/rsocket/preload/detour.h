/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A busy connection, from the meeting to the move back. detour.c runs that life in the progress
 * thread. moved.c makes the link stand in for the program's socket meanwhile, under the link's
 * lock.
 */
#pragma once

#include "rsocket/preload/meeting.h"

struct detour {
	struct task task;
	struct list node;
	struct debt debt;
	struct conn *conn;
	int busy_fd;
	atomic_bool closed;
	struct meeting meeting;
	bool device_removed;

	struct stream *link; /* Set before the connection is managed, and kept until it is freed. */

	struct move move;
	unsigned int notes_seen;
	uint32_t ready_seen; /* These two are as of the last poll. */
	uint64_t arrived_seen;
	struct mailbox mailbox;
	struct watch tcp;     /* On our own descriptor, which outlives the program's. */
	struct linger linger; /* The program's, while the guard replaces it. */
	int channel;          /* The descriptor of the link's completion channel. */
	bool link_done;
	bool guarded;
	bool read_shut;
	atomic_bool adopted;   /* No epoll set waits on the kernel's socket any more. */
	int64_t waiting_since; /* For the move back. */
	int64_t headway_at;
};

/* The connection has turned busy, or busier. */
void detour_try(struct conn *conn, int fd);
/* Something that the detour was waiting for may have changed. */
void detour_nudge(struct detour *detour);
/* Takes over the connection's places in epoll sets, as far as it can. See sets_adopt(). */
void detour_adopt(struct detour *detour, bool drained);
/* The program's last descriptor is gone. The detour frees itself and the connection. */
void detour_close(struct detour *detour);

/* Ends every meeting and moves every connection back, and waits for that. */
void detour_end_all(enum reason reason);

void detour_lock_all(void);
void detour_unlock_all(void);
void detour_forked(void);

/* Lets go of the link, once the kernel has the connection again. */
void moved_end(struct detour *detour);

/* These four run under the link's lock. */
void moved_begin(struct detour *detour);
/* Acts on the peer's letters, and on all else that has changed. */
void moved_advance(struct detour *detour);
void moved_tcp_fired(struct detour *detour);
/* Begins the move back, while the program goes on using the connection. */
void moved_turn_back(struct detour *detour, enum reason reason);

/* The program's calls, on a connection that was seen managed. -EREMOTE once the kernel has it
 * again. */
int moved_transfer(struct detour *detour, enum direction direction, struct transfer *transfer);
int moved_shutdown(struct detour *detour, int how);
/* As FIONREAD; SIZE_MAX once the kernel has it again. */
size_t moved_unread(struct detour *detour);
/* After the program has changed the socket's flags or options. */
void moved_reload_options(struct detour *detour, bool linger_too);
struct linger moved_linger(struct detour *detour);
/* As SO_ERROR, for an error that our own I/O took from the kernel. */
int moved_take_error(struct detour *detour);
