/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The kernel's commands, and the only code that writes them. Each gives 0 or a negative errno, and
 * is traced; the caller, which knows why it was sent, logs a failure. Replies are cleared first,
 * since old kernels write less and Valgrind cannot see the kernel write at all.
 */
#pragma once

#include <rdma/rdma_cma.h>
#include <rdma/rdma_cma_abi.h>
#include <stdbool.h>

#define UCMA_NO_HANDLE UINT32_MAX
#define UCMA_NO_INDEX UINT32_MAX

/* An id or a multicast membership, as the kernel knows it. */
struct ucma_ref {
	int fd;
	uint32_t handle;
};

int ucma_create_id(int fd, const void *uid, enum rdma_port_space ps, enum ibv_qp_type qp_type,
		   uint32_t *handle);

/* @reported receives the number of events that were ever read for the object. */
int ucma_destroy_id(struct ucma_ref id, uint32_t *reported);
int ucma_migrate_id(struct ucma_ref id, int new_fd, uint32_t *reported);
int ucma_leave(struct ucma_ref group, uint32_t *reported);

int ucma_set_option(struct ucma_ref id, int level, int name, const void *value, uint32_t size);

/* Without @af_ib these use the IP-only commands. The caller has checked the addresses' families. */
int ucma_bind(struct ucma_ref id, bool af_ib, const struct sockaddr *address);
int ucma_resolve_addr(struct ucma_ref id, bool af_ib, const struct sockaddr *source,
		      const struct sockaddr *destination, int timeout_ms);
int ucma_join(struct ucma_ref id, bool af_ib, const struct sockaddr *address, uint16_t flags,
	      const void *uid, uint32_t *handle);

int ucma_resolve_route(struct ucma_ref id, int timeout_ms);
int ucma_resolve_service(struct ucma_ref id, const struct ucma_abi_ib_service *service);

int ucma_query_route(struct ucma_ref id, struct ucma_abi_query_route_resp *reply);
int ucma_query_address(struct ucma_ref id, struct ucma_abi_query_addr_resp *reply);
/* For the options whose reply is a count, and as many records as fit. */
int ucma_query_list(struct ucma_ref id, uint32_t option, void *reply, uint16_t size);
int ucma_init_qp_attr(struct ucma_ref id, enum ibv_qp_state state, struct ib_uverbs_qp_attr *reply);

int ucma_listen(struct ucma_ref id, int backlog);
int ucma_connect(struct ucma_ref id, const struct ucma_abi_conn_param *param,
		 struct ucma_abi_ece ece);
int ucma_accept(struct ucma_ref id, const void *uid, const struct ucma_abi_conn_param *param,
		struct ucma_abi_ece ece);
/* Completes the handshake on the connecting side. */
int ucma_confirm(struct ucma_ref id);
int ucma_reject(struct ucma_ref id, uint8_t reason, const void *data, uint8_t size);
int ucma_notify(struct ucma_ref id, enum ibv_event_type event);
int ucma_disconnect(struct ucma_ref id);

int ucma_get_event(int fd, struct ucma_abi_event_resp *reply);
int ucma_write_event(struct ucma_ref id, enum rdma_cm_event_type type, int status, uint64_t arg);
