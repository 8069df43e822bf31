/* SPDX-License-Identifier: BSD-2-Clause */
/* From the kernel's and the wire's forms of a structure to libibverbs'. */
#pragma once

#include <rdma/rdma_cma_abi.h>

void convert_ah_attr(struct ibv_ah_attr *to, const struct ib_uverbs_ah_attr *from);
void convert_qp_attr(struct ibv_qp_attr *to, const struct ib_uverbs_qp_attr *from);

/* Both give one form, whichever query found the path. A path's flags become its preference. */
void convert_user_path(struct ibv_sa_path_rec *to, const struct ib_user_path_rec *from,
		       uint32_t flags);
void convert_wire_path(struct ibv_sa_path_rec *to, const struct ibv_path_data *from);
