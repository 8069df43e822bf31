// SPDX-License-Identifier: BSD-2-Clause
#include "sa.h"

#include <errno.h>
#include <string.h>

#include "common/cli.h"

#define PORT_ACTIVE 4
#define SA_QP 1
#define DEFAULT_PARTITION 0x7fff
#define FULL_MEMBERSHIP 0x8000

/* The SA lives in the default partition, which need not be first in the port's table. */
static unsigned int default_partition_index(const umad_port_t *port)
{
	unsigned int found = 0;

	for (unsigned int i = 0; i < port->pkeys_size; i++) {
		if (port->pkeys[i] == (DEFAULT_PARTITION | FULL_MEMBERSHIP))
			return i;
		if (port->pkeys[i] == DEFAULT_PARTITION)
			found = i;
	}
	return found;
}

static void find_port(struct sa *sa, const char *adapter, int number)
{
	umad_port_t port = { 0 };

	if (umad_init() || umad_get_port(adapter, number, &port)) {
		if (adapter && number)
			die("found no InfiniBand adapter '%s' with a port %d", adapter, number);
		if (adapter)
			die("found no InfiniBand adapter '%s'", adapter);
		if (number)
			die("found no InfiniBand adapter with a port %d", number);
		die("found no InfiniBand adapter; 'hawser doctor' tells what there is");
	}
	if (strcmp(port.link_layer, "Ethernet") == 0)
		die("port %d of %s is Ethernet, which has no subnet administrator", port.portnum,
		    port.ca_name);
	if (port.state != PORT_ACTIVE || !port.sm_lid)
		die("port %d of %s is not active; is a subnet manager running?", port.portnum,
		    port.ca_name);
	memcpy(sa->adapter, port.ca_name, sizeof(sa->adapter));
	sa->port = port.portnum;
	sa->subnet_prefix = port.gid_prefix;
	sa->address = (ib_portid_t){
		.lid = port.sm_lid,
		.qp = SA_QP,
		.qkey = UMAD_QKEY,
		.sl = port.sm_sl,
		.pkey_idx = default_partition_index(&port),
	};
	umad_release_port(&port);
}

void sa_open(struct sa *sa, const char *adapter, int port)
{
	find_port(sa, adapter, port);
	sa->fd = umad_open_port(sa->adapter, sa->port);
	if (sa->fd < 0)
		die("cannot open port %d of %s, which takes the module ib_umad and, as a rule, root: %s",
		    sa->port, sa->adapter, strerror(-sa->fd));
	sa->agent = umad_register(sa->fd, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, 0, NULL);
	if (sa->agent < 0)
		die("cannot register as a client of the SA: %s", strerror(-sa->agent));
	/* The size of the header is known only once a port is open. */
	sa->buffer = allocate(1, umad_size() + IB_MAD_SIZE);
}

void sa_close(struct sa *sa)
{
	free(sa->buffer);
	umad_unregister(sa->fd, sa->agent);
	umad_close_port(sa->fd);
	umad_done();
}

void sa_send(struct sa *sa, uint32_t transaction, const struct sa_request *request, int timeout_ms)
{
	struct umad_sa_mcmember_record record = request->record;
	ib_rpc_t call = {
		.mgtclass = IB_SA_CLASS,
		.method = request->method,
		.attr.id = IB_SA_ATTR_MCRECORD,
		.dataoffs = IB_SA_DATA_OFFS,
		.datasz = sizeof(record),
		.trid = transaction,
		.mask = request->components,
	};

	memset(sa->buffer, 0, umad_size() + IB_MAD_SIZE);
	if (mad_build_pkt(sa->buffer, &call, &sa->address, NULL, &record) < 0 ||
	    umad_send(sa->fd, sa->agent, sa->buffer, IB_MAD_SIZE, timeout_ms, 0) < 0)
		die_errno("cannot send to the subnet administrator");
}

bool sa_receive(struct sa *sa, struct sa_reply *reply, int timeout_ms)
{
	int length = IB_MAD_SIZE;
	struct umad_sa_packet packet;

	if (umad_poll(sa->fd, timeout_ms))
		return false;
	if (umad_recv(sa->fd, sa->buffer, &length, 0) < 0)
		die_errno("cannot receive from the subnet administrator");
	memcpy(&packet, umad_get_mad(sa->buffer), sizeof(packet));

	/* A request that timed out comes back with a status; the caller has its own deadline. */
	if (umad_status(sa->buffer) || length < IB_SA_DATA_OFFS ||
	    packet.mad_hdr.mgmt_class != UMAD_CLASS_SUBN_ADM ||
	    !(packet.mad_hdr.method & UMAD_METHOD_RESP_MASK) ||
	    be16toh(packet.mad_hdr.attr_id) != UMAD_SA_ATTR_MCMEMBER_REC)
		return false;
	/* The upper half of a transaction id is the kernel's. */
	reply->transaction = be64toh(packet.mad_hdr.tid);
	reply->status = be16toh(packet.mad_hdr.status);
	memcpy(&reply->record, packet.data, sizeof(reply->record));
	return reply->status || length >= IB_SA_DATA_OFFS + (int)sizeof(reply->record);
}

const char *sa_explain(int status)
{
	switch (status) {
	case 0:
		return "ok";
	case SA_NOT_ASKED:
		return "not asked";
	case SA_NO_ANSWER:
		return "no answer";
	case UMAD_STATUS_BUSY:
		return "the SA is busy";
	case SA_STATUS(NO_RESOURCES):
		return "the SA is out of resources";
	case SA_STATUS(REQ_INVALID):
		return "refused as invalid";
	case SA_STATUS(NO_RECORDS):
		return "no such record";
	case SA_STATUS(TOO_MANY_RECORDS):
		return "too many records";
	case SA_STATUS(INVALID_GID):
		return "no such port";
	case SA_STATUS(INSUF_COMPS):
		return "no such group";
	case SA_STATUS(REQ_DENIED):
		return "denied";
	default:
		return "the SA cannot serve the request";
	}
}
