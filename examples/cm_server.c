// SPDX-License-Identifier: BSD-2-Clause
/* Usage: cm_server ADDRESS PORT TEXT. Lets any number of clients read TEXT by RDMA. */
#include <endian.h>
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>

/* The private data that tells a client where to read. Big-endian. */
struct offer {
	uint64_t address;
	uint32_t rkey;
	uint32_t length;
};

/* The text is registered for each client, since each may come by another device. */
static int welcome(struct rdma_cm_id *id, char *text)
{
	struct ibv_qp_init_attr qp = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
	struct ibv_mr *mr = rdma_reg_read(id, text, strlen(text) + 1);

	id->context = mr;
	if (!mr || rdma_create_qp(id, NULL, &qp))
		return -1;

	struct offer offer = { htobe64((uintptr_t)text), htobe32(mr->rkey), htobe32(mr->length) };
	struct rdma_conn_param answer = { .private_data = &offer,
					  .private_data_len = sizeof(offer),
					  .responder_resources = 1 };

	return rdma_accept(id, &answer);
}

static void dismiss(struct rdma_cm_id *id)
{
	rdma_disconnect(id);
	if (id->context)
		rdma_dereg_mr(id->context);
	rdma_destroy_ep(id);
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo hints = { .ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP };
	struct rdma_event_channel *channel;
	struct rdma_addrinfo *address;
	struct rdma_cm_id *listener;
	struct rdma_cm_event *event;

	if (argc != 4)
		errx(2, "usage: cm_server ADDRESS PORT TEXT");
	if (rdma_getaddrinfo(argv[1], argv[2], &hints, &address))
		err(1, "cannot look up %s", argv[1]);
	channel = rdma_create_event_channel();
	if (!channel || rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) ||
	    rdma_bind_addr(listener, address->ai_src_addr) || rdma_listen(listener, 0))
		err(1, "cannot listen");
	rdma_freeaddrinfo(address);
	printf("listening on %s port %d\n", argv[1], be16toh(rdma_get_src_port(listener)));
	fflush(stdout);

	while (rdma_get_cm_event(channel, &event) == 0) {
		enum rdma_cm_event_type type = event->event;
		struct rdma_cm_id *id = event->id;

		/* First, because destroying an id waits for this. */
		rdma_ack_cm_event(event);
		if (id == listener)
			errx(1, "the listener got %s", rdma_event_str(type));
		if (type == RDMA_CM_EVENT_ESTABLISHED)
			continue;
		if (type != RDMA_CM_EVENT_CONNECT_REQUEST) {
			dismiss(id);
		} else if (welcome(id, argv[3])) {
			warn("cannot accept a client");
			dismiss(id);
		}
	}
	err(1, "cannot read an event");
}
