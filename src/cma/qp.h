/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes a QP through its states. Each function takes a locked id. */
#pragma once

#include "cma/id.h"

/* Readies a new QP to receive; a datagram QP also to send. */
int qp_start(struct id *id, struct ibv_qp *qp);

/* Makes id->qp ready to send. @reply gives the depths when accepting, and is otherwise NULL. */
int qp_connect(struct id *id, const struct ucma_abi_conn_param *reply);

/* Stops id->qp, if there is one. A QP that refuses has stopped by itself. */
void qp_flush(struct id *id, enum ibv_qp_state state);
