// SPDX-License-Identifier: BSD-2-Clause
#include "hub.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "cli.h"
#include "util/clock.h"

#define DEVICES_MAX 255

/* What the links on one device share, so that a thousand of them need one descriptor. */
struct hub_device {
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
};

void hub_open(struct hub *hub)
{
	*hub = (struct hub){
		.channel = cm_open_channel(),
		.devices = allocate(DEVICES_MAX, sizeof(*hub->devices)),
	};
}

void hub_close(struct hub *hub)
{
	for (size_t i = 0; i < hub->device_count; i++) {
		ibv_destroy_comp_channel(hub->devices[i].channel);
		ibv_dealloc_pd(hub->devices[i].pd);
	}
	free(hub->devices);
	rdma_destroy_event_channel(hub->channel);
}

static struct link *link_of(const struct rdma_cm_event *event)
{
	return event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? NULL : event->id->context;
}

static void take_cq_event(struct hub *hub, struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *link;

	if (ibv_get_cq_event(channel, &cq, &link))
		die_errno("lost the RDMA device");
	ibv_ack_cq_events(cq, 1);
	errno = ibv_req_notify_cq(cq, 0);
	if (errno)
		die_errno("cannot ask for completion events");
	hub->draining = link;
}

/* False if the deadline came first. CM events go first: a busy link has no end of others. */
static bool take_next(struct hub *hub, int64_t deadline)
{
	struct pollfd fds[DEVICES_MAX + 1];
	size_t count = hub->device_count;
	int ready;

	for (size_t i = 0; i < count; i++)
		fds[i] = (struct pollfd){ .fd = hub->devices[i].channel->fd, .events = POLLIN };
	fds[count] = (struct pollfd){ .fd = hub->channel->fd, .events = POLLIN };
	while ((ready = poll(fds, count + 1, deadline_left_ms(deadline))) < 0)
		if (errno != EINTR)
			die_errno("cannot wait for events");

	if (fds[count].revents) {
		hub->event = cm_next_event(hub->channel);
		hub->has_event = !cm_is_harmless(&hub->event);
		hub->draining = link_of(&hub->event);
		return true;
	}
	for (size_t i = 0; i < count; i++) {
		size_t turn = hub->turn++ % count;

		if (fds[turn].revents) {
			take_cq_event(hub, hub->devices[turn].channel);
			break;
		}
	}
	return ready > 0;
}

struct notice hub_wait(struct hub *hub, int timeout_ms)
{
	int64_t deadline = deadline_after_ms(timeout_ms);

	do {
		struct notice notice = { .kind = NOTICE_COMPLETION, .link = hub->draining };

		if (notice.link && notice.link->cq) {
			int found = ibv_poll_cq(notice.link->cq, 1, &notice.completion);

			if (found < 0)
				die("cannot poll a completion queue");
			if (found)
				return notice;
		}
		hub->draining = NULL;
		if (hub->has_event) {
			hub->has_event = false;
			notice.kind = NOTICE_EVENT;
			notice.event = hub->event;
			return notice;
		}
	} while (take_next(hub, deadline));
	return (struct notice){ .kind = NOTICE_TIMEOUT };
}

static struct hub_device *device_for(struct hub *hub, struct ibv_context *verbs)
{
	struct hub_device *device = hub->devices;

	for (; device < hub->devices + hub->device_count; device++)
		if (device->pd->context == verbs)
			return device;
	if (hub->device_count == DEVICES_MAX)
		die("cannot use more than %d devices", DEVICES_MAX);
	device->pd = ibv_alloc_pd(verbs);
	device->channel = device->pd ? ibv_create_comp_channel(verbs) : NULL;
	if (!device->channel)
		die_errno("cannot use %s", ibv_get_device_name(verbs->device));
	hub->device_count++;
	return device;
}

static bool create_queues(struct link *link, const struct hub_device *device,
			  const struct link_options *options)
{
	struct ibv_qp_init_attr_ex attributes = {
		.cap = { .max_send_wr = options->sends ?: 1,
			 .max_recv_wr = options->receives ?: 1,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
		.qp_type = link->id->qp_type,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = device->pd,
		.create_flags = options->create_flags,
	};
	int entries = attributes.cap.max_send_wr + attributes.cap.max_recv_wr;

	link->cq = ibv_create_cq(link->id->verbs, entries, link, device->channel, 0);
	if (!link->cq || (errno = ibv_req_notify_cq(link->cq, 0)))
		return false;
	attributes.send_cq = attributes.recv_cq = link->cq;
	if (options->create_flags)
		attributes.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
	if (options->own_qp) {
		link->qp = ibv_create_qp_ex(link->id->verbs, &attributes);
		return link->qp && !cm_move_qp(link->id, link->qp, IBV_QPS_INIT);
	}
	if (rdma_create_qp_ex(link->id, &attributes))
		return false;
	link->qp = link->id->qp;
	return true;
}

bool link_open(struct hub *hub, struct link *link, const struct link_options *options)
{
	const struct hub_device *device = device_for(hub, link->id->verbs);
	const char *name = ibv_get_device_name(link->id->verbs->device);
	size_t size = options->buffer_size ?: 1;

	link->id->context = link;
	if (!create_queues(link, device, options)) {
		complain("%s cannot make queues for %u messages%s: %s", name,
			 max(options->sends, options->receives),
			 options->create_flags ? " with the flags asked for" : "", strerror(errno));
		return false;
	}
	link->buffer = allocate(1, size);
	link->mr = ibv_reg_mr(device->pd, link->buffer, size,
			      IBV_ACCESS_LOCAL_WRITE | options->access);
	if (!link->mr)
		complain("cannot register %zu bytes with %s: %s%s", size, name, strerror(errno),
			 errno == ENOMEM ? " (is 'ulimit -l' too low?)" : "");
	return link->mr;
}

void link_close(struct hub *hub, struct link *link)
{
	if (hub->draining == link) {
		hub->draining = NULL;
		hub->has_event = false;
	}
	if (link->qp && link->id->qp)
		rdma_destroy_qp(link->id);
	else if (link->qp)
		ibv_destroy_qp(link->qp);
	if (link->mr)
		ibv_dereg_mr(link->mr);
	if (link->cq)
		ibv_destroy_cq(link->cq);
	if (link->id)
		rdma_destroy_id(link->id);
	free(link->buffer);
	*link = (struct link){ 0 };
}

static struct ibv_sge range_of(const struct link *link, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)link->buffer + offset, length, link->mr->lkey };
}

int link_receive(struct link *link, size_t offset, uint32_t length)
{
	struct ibv_sge range = range_of(link, offset, length);
	struct ibv_recv_wr request = { .wr_id = offset, .sg_list = &range, .num_sge = 1 }, *bad;

	errno = ibv_post_recv(link->qp, &request, &bad);
	return errno ? -1 : 0;
}

int link_send(struct link *link, size_t offset, uint32_t length, struct ibv_send_wr request)
{
	struct ibv_sge range = range_of(link, offset, length);
	struct ibv_send_wr *bad;

	request.wr_id = offset;
	request.sg_list = &range;
	request.num_sge = 1;
	errno = ibv_post_send(link->qp, &request, &bad);
	return errno ? -1 : 0;
}
