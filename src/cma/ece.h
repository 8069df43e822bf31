/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Enhanced connection establishment: options of one vendor's devices, which the two ends agree on
 * while they connect. Most devices have none. Each function takes a locked id.
 */
#pragma once

#include "cma/id.h"

/* Offers a new QP what the id's request asked for, before the QP's first change of state. */
int ece_apply_request(struct id *id, struct ibv_qp *qp);

/* Notes what the QP has agreed to, after that change. */
int ece_record(struct id *id, struct ibv_qp *qp);

/* Gives id->qp what the peer's response agreed to. */
int ece_apply_response(struct id *id);
