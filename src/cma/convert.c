// SPDX-License-Identifier: BSD-2-Clause
#include "cma/convert.h"

#include <endian.h>
#include <string.h>

/* On the wire, a selector takes the top two bits of the byte that holds its value. */
#define SELECTOR_EXACTLY 2
#define SELECTED_VALUE 0x3f
#define SERVICE_LEVEL 0x0f
#define FLOW_LABEL 0xfffff

void convert_ah_attr(struct ibv_ah_attr *to, const struct ib_uverbs_ah_attr *from)
{
	memcpy(to->grh.dgid.raw, from->grh.dgid, sizeof(to->grh.dgid.raw));
	to->grh.flow_label = from->grh.flow_label;
	to->grh.sgid_index = from->grh.sgid_index;
	to->grh.hop_limit = from->grh.hop_limit;
	to->grh.traffic_class = from->grh.traffic_class;
	to->dlid = from->dlid;
	to->sl = from->sl;
	to->src_path_bits = from->src_path_bits;
	to->static_rate = from->static_rate;
	to->is_global = from->is_global;
	to->port_num = from->port_num;
}

void convert_qp_attr(struct ibv_qp_attr *to, const struct ib_uverbs_qp_attr *from)
{
	/* Not rate_limit: it came later, and an old program's struct ends before it. */
	to->qp_state = from->qp_state;
	to->cur_qp_state = from->cur_qp_state;
	to->path_mtu = from->path_mtu;
	to->path_mig_state = from->path_mig_state;
	to->qkey = from->qkey;
	to->rq_psn = from->rq_psn;
	to->sq_psn = from->sq_psn;
	to->dest_qp_num = from->dest_qp_num;
	to->qp_access_flags = from->qp_access_flags;
	to->cap = (struct ibv_qp_cap){
		.max_send_wr = from->max_send_wr,
		.max_recv_wr = from->max_recv_wr,
		.max_send_sge = from->max_send_sge,
		.max_recv_sge = from->max_recv_sge,
		.max_inline_data = from->max_inline_data,
	};
	convert_ah_attr(&to->ah_attr, &from->ah_attr);
	convert_ah_attr(&to->alt_ah_attr, &from->alt_ah_attr);
	to->pkey_index = from->pkey_index;
	to->alt_pkey_index = from->alt_pkey_index;
	to->en_sqd_async_notify = from->en_sqd_async_notify;
	to->sq_draining = from->sq_draining;
	to->max_rd_atomic = from->max_rd_atomic;
	to->max_dest_rd_atomic = from->max_dest_rd_atomic;
	to->min_rnr_timer = from->min_rnr_timer;
	to->port_num = from->port_num;
	to->timeout = from->timeout;
	to->retry_cnt = from->retry_cnt;
	to->rnr_retry = from->rnr_retry;
	to->alt_port_num = from->alt_port_num;
	to->alt_timeout = from->alt_timeout;
}

static struct ibv_sa_path_rec exact_path(uint32_t flags)
{
	return (struct ibv_sa_path_rec){
		.numb_path = 1,
		.mtu_selector = SELECTOR_EXACTLY,
		.rate_selector = SELECTOR_EXACTLY,
		.packet_life_time_selector = SELECTOR_EXACTLY,
		.preference = (uint8_t)flags,
	};
}

void convert_user_path(struct ibv_sa_path_rec *to, const struct ib_user_path_rec *from,
		       uint32_t flags)
{
	*to = exact_path(flags);
	memcpy(to->dgid.raw, from->dgid, sizeof(to->dgid.raw));
	memcpy(to->sgid.raw, from->sgid, sizeof(to->sgid.raw));
	to->dlid = from->dlid;
	to->slid = from->slid;
	to->flow_label = from->flow_label;
	to->hop_limit = from->hop_limit;
	to->traffic_class = from->traffic_class;
	to->reversible = from->reversible != 0;
	to->pkey = from->pkey;
	to->sl = from->sl;
	to->mtu = (uint8_t)from->mtu;
	to->rate = from->rate;
	to->packet_life_time = from->packet_life_time;
}

void convert_wire_path(struct ibv_sa_path_rec *to, const struct ibv_path_data *from)
{
	const struct ibv_path_record *path = &from->path;
	uint32_t flow_and_hops = be32toh(path->flowlabel_hoplimit);

	*to = exact_path(from->flags);
	to->dgid = path->dgid;
	to->sgid = path->sgid;
	to->dlid = path->dlid;
	to->slid = path->slid;
	to->flow_label = htobe32(flow_and_hops >> 8 & FLOW_LABEL);
	to->hop_limit = (uint8_t)flow_and_hops;
	to->traffic_class = path->tclass;
	to->reversible = (path->reversible_numpath & IBV_PATH_RECORD_REVERSIBLE) != 0;
	to->pkey = path->pkey;
	to->sl = be16toh(path->qosclass_sl) & SERVICE_LEVEL;
	to->mtu = path->mtu & SELECTED_VALUE;
	to->rate = path->rate & SELECTED_VALUE;
	to->packet_life_time = path->packetlifetime & SELECTED_VALUE;
}
