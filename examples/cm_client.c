// SPDX-License-Identifier: BSD-2-Clause
/* Usage: cm_client ADDRESS PORT. Reads cm_server's text by RDMA, on a synchronous id. */
#include <endian.h>
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>

/* The server's private data. Big-endian. */
struct offer {
	uint64_t address;
	uint32_t rkey;
	uint32_t length;
};

int main(int argc, char **argv)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr qp = { .cap = { 1, 1, 1, 1, 0 } };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id;
	struct offer offer;
	struct ibv_wc done;
	char text[4096];

	if (argc != 3)
		errx(2, "usage: cm_client ADDRESS PORT");
	if (rdma_getaddrinfo(argv[1], argv[2], &hints, &address))
		err(1, "cannot look up %s", argv[1]);
	if (rdma_create_ep(&id, address, NULL, &qp) || rdma_connect(id, NULL))
		err(1, "cannot connect");
	rdma_freeaddrinfo(address);

	/* What a peer sends must be checked before it is used. */
	if (id->event->param.conn.private_data_len < sizeof(offer))
		errx(1, "the server made no offer");
	memcpy(&offer, id->event->param.conn.private_data, sizeof(offer));

	uint32_t length = be32toh(offer.length);
	struct ibv_mr *mr = rdma_reg_write(id, text, sizeof(text)); /* As iWARP's reads need. */

	if (length > sizeof(text))
		errx(1, "the text is too long");
	if (!mr ||
	    rdma_post_read(id, NULL, text, length, mr, IBV_SEND_SIGNALED, be64toh(offer.address),
			   be32toh(offer.rkey)) ||
	    rdma_get_send_comp(id, &done) < 0)
		err(1, "cannot read");
	if (done.status != IBV_WC_SUCCESS)
		errx(1, "the read failed: %s", ibv_wc_status_str(done.status));
	printf("%.*s\n", (int)length, text);

	rdma_disconnect(id);
	rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
	return 0;
}
