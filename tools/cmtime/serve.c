// SPDX-License-Identifier: BSD-2-Clause
/* The server for clients without a controller. It measures nothing, and outlives their failures. */
#include <errno.h>
#include <string.h>

#include "cmtime.h"
#include "common/hub.h"

static void drop(struct hub *hub, struct link *link)
{
	link_close(hub, link);
	free(link);
}

static void accept_request(struct hub *hub, struct rdma_cm_id *id)
{
	struct link *link = allocate(1, sizeof(*link));

	link->id = id;
	if (!link_open(hub, link, &(struct link_options){ 0 })) {
		drop(hub, link);
	} else if (rdma_accept(id, NULL)) {
		complain("cannot accept a connection: %s", strerror(errno));
		drop(hub, link);
	}
}

void serve(const struct rdma_addrinfo *address)
{
	struct hub hub;

	hub_open(&hub);

	struct rdma_cm_id *listener = cm_create_id(hub.channel, NULL, RDMA_PS_TCP);

	cm_bind(listener, address->ai_src_addr);
	cm_listen(listener);
	for (;;) {
		struct notice notice = hub_wait(&hub, -1);
		const struct rdma_cm_event *event = &notice.event;

		if (notice.kind != NOTICE_EVENT || event->event == RDMA_CM_EVENT_ESTABLISHED)
			continue;
		if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			accept_request(&hub, event->id);
			continue;
		}
		if (!notice.link)
			die("%s", cm_explain(event).text);
		if (event->event == RDMA_CM_EVENT_DISCONNECTED)
			rdma_disconnect(event->id);
		else
			complain("%s", cm_explain(event).text);
		drop(&hub, notice.link);
	}
}
