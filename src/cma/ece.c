// SPDX-License-Identifier: BSD-2-Clause
#include "cma/ece.h"

static int check_verb(const struct id *id, int error)
{
	return error == 0 || error == EOPNOTSUPP
		       ? 0
		       : id_fail(id, error, "cannot agree on ECE options");
}

int ece_apply_request(struct id *id, struct ibv_qp *qp)
{
	struct ibv_ece ece = { 0 };

	if (!id->remote_ece.vendor_id)
		return 0;

	int error = ibv_query_ece(qp, &ece);

	if (error)
		return check_verb(id, error);
	ece.options = ece.vendor_id == id->remote_ece.vendor_id ? id->remote_ece.attr_mod : 0;
	return check_verb(id, ibv_set_ece(qp, &ece));
}

int ece_record(struct id *id, struct ibv_qp *qp)
{
	struct ibv_ece ece = { 0 };
	int error = ibv_query_ece(qp, &ece);

	if (error == 0)
		id->local_ece = (struct ucma_abi_ece){ ece.vendor_id, ece.options };
	return check_verb(id, error);
}

int ece_apply_response(struct id *id)
{
	const struct ucma_abi_ece *remote = &id->remote_ece;
	/* A peer that knows nothing of ECE answers with no vendor, and so agrees to no option. */
	struct ibv_ece ece = {
		.vendor_id = id->local_ece.vendor_id,
		.options = remote->vendor_id ? remote->attr_mod : 0,
	};

	if (remote->vendor_id && remote->vendor_id != ece.vendor_id)
		return id_fail(id, EINVAL,
			       "the peer answered with the ECE options of vendor %#x, not %#x",
			       remote->vendor_id, ece.vendor_id);
	return ece.vendor_id ? check_verb(id, ibv_set_ece(id->public.qp, &ece)) : 0;
}

static int check_call(const struct id *id, const struct ibv_ece *ece)
{
	if (!ece)
		return id_fail(id, EINVAL, "the options are NULL");
	if (id->public.qp)
		return id_fail(id, EINVAL, "the library agrees on the options of id->qp itself");
	return 0;
}

static int set_local(struct id *id, const struct ibv_ece *ece)
{
	int result = check_call(id, ece);

	if (result < 0)
		return result;
	if (!ece->vendor_id || ece->comp_mask)
		return id_fail(id, EINVAL, "vendor_id must be set, and comp_mask must not");
	id->local_ece = (struct ucma_abi_ece){ ece->vendor_id, ece->options };
	return 0;
}

static int get_remote(struct id *id, struct ibv_ece *ece)
{
	int result = check_call(id, ece);

	if (result == 0)
		*ece = (struct ibv_ece){ .vendor_id = id->remote_ece.vendor_id,
					 .options = id->remote_ece.attr_mod };
	return result;
}

EXPORT int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	return api_result(id_call(id, set_local, ece));
}

EXPORT int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	return api_result(id_call(id, get_remote, ece));
}
