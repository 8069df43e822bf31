// SPDX-License-Identifier: BSD-2-Clause
#include "cma/ucma.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/error.h"
#include "util/sockaddr.h"

#define NAMED(command) [UCMA_CMD_##command] = #command

static const char *const command_names[] = {
	NAMED(CREATE_ID),
	NAMED(DESTROY_ID),
	NAMED(BIND_IP),
	NAMED(RESOLVE_IP),
	NAMED(RESOLVE_ROUTE),
	NAMED(QUERY_ROUTE),
	NAMED(CONNECT),
	NAMED(LISTEN),
	NAMED(ACCEPT),
	NAMED(REJECT),
	NAMED(DISCONNECT),
	NAMED(INIT_QP_ATTR),
	NAMED(GET_EVENT),
	NAMED(SET_OPTION),
	NAMED(NOTIFY),
	NAMED(JOIN_IP_MCAST),
	NAMED(LEAVE_MCAST),
	NAMED(MIGRATE_ID),
	NAMED(QUERY),
	NAMED(BIND),
	NAMED(RESOLVE_ADDR),
	NAMED(JOIN_MCAST),
	NAMED(RESOLVE_IB_SERVICE),
	NAMED(WRITE_CM_EVENT),
};

static void trace(int fd, uint32_t command, uint32_t handle, int result, int64_t start)
{
	char subject[sizeof("channel -2147483648")];

	if (handle == UCMA_NO_HANDLE)
		snprintf(subject, sizeof(subject), "channel %d", fd);
	else
		snprintf(subject, sizeof(subject), "id %" PRIu32, handle);
	log_write(LOG_LEVEL_TRACE, -result, "%s: %s took %" PRId64 " us", subject,
		  command_names[command], (clock_now() - start) / NS_PER_US);
}

/* Fills in the header of @message. @handle names the id for the trace, and may lie in the reply. */
static int submit(int fd, const uint32_t *handle, void *message, size_t size,
		  struct ucma_abi_cmd_hdr header)
{
	bool tracing = log_enabled(LOG_LEVEL_TRACE);
	int64_t start = tracing ? clock_now() : 0;

	header.in = (uint16_t)(size - sizeof(header));
	memcpy(message, &header, sizeof(header));

	ssize_t written = write(fd, message, size);
	int result = written < 0 ? last_error() : (size_t)written == size ? 0 : -EIO;

	if (tracing)
		trace(fd, header.cmd, *handle, result, start);
	return result;
}

#define HEADER(command, reply_size) \
	((struct ucma_abi_cmd_hdr){ .cmd = (command), .out = (reply_size) })
#define ASK(id, command, message, reply_size) \
	submit((id).fd, &(id).handle, &(message), sizeof(message), HEADER(command, reply_size))
#define TELL(id, command, message) ASK(id, command, message, 0)

int ucma_create_id(int fd, const void *uid, enum rdma_port_space ps, enum ibv_qp_type qp_type,
		   uint32_t *handle)
{
	struct ucma_abi_create_id_resp reply = { UCMA_NO_HANDLE };
	struct ucma_abi_create_id message = {
		.uid = (uintptr_t)uid,
		.response = (uintptr_t)&reply,
		.ps = ps,
		.qp_type = qp_type,
	};
	int result = submit(fd, &reply.id, &message, sizeof(message),
			    HEADER(UCMA_CMD_CREATE_ID, sizeof(reply)));

	*handle = reply.id;
	return result;
}

static int destroy(struct ucma_ref object, uint32_t command, uint32_t *reported)
{
	struct ucma_abi_destroy_id_resp reply = { 0 };
	struct ucma_abi_destroy_id message = { .response = (uintptr_t)&reply, .id = object.handle };
	int result = ASK(object, command, message, sizeof(reply));

	*reported = reply.events_reported;
	return result;
}

int ucma_destroy_id(struct ucma_ref id, uint32_t *reported)
{
	return destroy(id, UCMA_CMD_DESTROY_ID, reported);
}

int ucma_leave(struct ucma_ref group, uint32_t *reported)
{
	return destroy(group, UCMA_CMD_LEAVE_MCAST, reported);
}

int ucma_migrate_id(struct ucma_ref id, int new_fd, uint32_t *reported)
{
	struct ucma_ref moved = { new_fd, id.handle };
	struct ucma_abi_migrate_resp reply = { 0 };
	struct ucma_abi_migrate_id message = {
		.response = (uintptr_t)&reply,
		.id = id.handle,
		.fd = (uint32_t)id.fd,
	};
	int result = ASK(moved, UCMA_CMD_MIGRATE_ID, message, sizeof(reply));

	*reported = reply.events_reported;
	return result;
}

int ucma_set_option(struct ucma_ref id, int level, int name, const void *value, uint32_t size)
{
	struct ucma_abi_set_option message = {
		.optval = (uintptr_t)value,
		.id = id.handle,
		.level = (uint32_t)level,
		.optname = (uint32_t)name,
		.optlen = size,
	};

	return TELL(id, UCMA_CMD_SET_OPTION, message);
}

static uint16_t put_address(void *field, const struct sockaddr *address)
{
	socklen_t size = sockaddr_size(address);

	if (size > 0)
		memcpy(field, address, size);
	return (uint16_t)size;
}

int ucma_bind(struct ucma_ref id, bool af_ib, const struct sockaddr *address)
{
	if (!af_ib) {
		struct ucma_abi_bind_ip message = { .id = id.handle };

		put_address(&message.addr, address);
		return TELL(id, UCMA_CMD_BIND_IP, message);
	}

	struct ucma_abi_bind message = { .id = id.handle };

	message.addr_size = put_address(&message.addr, address);
	return TELL(id, UCMA_CMD_BIND, message);
}

int ucma_resolve_addr(struct ucma_ref id, bool af_ib, const struct sockaddr *source,
		      const struct sockaddr *destination, int timeout_ms)
{
	if (!af_ib) {
		struct ucma_abi_resolve_ip message = {
			.id = id.handle,
			.timeout_ms = (uint32_t)timeout_ms,
		};

		put_address(&message.src_addr, source);
		put_address(&message.dst_addr, destination);
		return TELL(id, UCMA_CMD_RESOLVE_IP, message);
	}

	struct ucma_abi_resolve_addr message = {
		.id = id.handle,
		.timeout_ms = (uint32_t)timeout_ms,
	};

	message.src_size = put_address(&message.src_addr, source);
	message.dst_size = put_address(&message.dst_addr, destination);
	return TELL(id, UCMA_CMD_RESOLVE_ADDR, message);
}

int ucma_join(struct ucma_ref id, bool af_ib, const struct sockaddr *address, uint16_t flags,
	      const void *uid, uint32_t *handle)
{
	struct ucma_abi_create_id_resp reply = { UCMA_NO_HANDLE };
	int result;

	if (af_ib) {
		struct ucma_abi_join_mcast message = {
			.response = (uintptr_t)&reply,
			.uid = (uintptr_t)uid,
			.id = id.handle,
			.join_flags = flags,
		};

		message.addr_size = put_address(&message.addr, address);
		result = ASK(id, UCMA_CMD_JOIN_MCAST, message, sizeof(reply));
	} else {
		struct ucma_abi_join_ip_mcast message = {
			.response = (uintptr_t)&reply,
			.uid = (uintptr_t)uid,
			.id = id.handle,
		};

		put_address(&message.addr, address);
		result = ASK(id, UCMA_CMD_JOIN_IP_MCAST, message, sizeof(reply));
	}
	*handle = reply.id;
	return result;
}

int ucma_resolve_route(struct ucma_ref id, int timeout_ms)
{
	struct ucma_abi_resolve_route message = {
		.id = id.handle,
		.timeout_ms = (uint32_t)timeout_ms,
	};

	return TELL(id, UCMA_CMD_RESOLVE_ROUTE, message);
}

int ucma_resolve_service(struct ucma_ref id, const struct ucma_abi_ib_service *service)
{
	struct ucma_abi_resolve_ib_service message = { .id = id.handle, .ibs = *service };

	return TELL(id, UCMA_CMD_RESOLVE_IB_SERVICE, message);
}

static int query(struct ucma_ref id, uint32_t command, uint32_t option, void *reply, uint16_t size)
{
	struct ucma_abi_query message = {
		.response = (uintptr_t)reply,
		.id = id.handle,
		.option = option,
	};

	return ASK(id, command, message, size);
}

int ucma_query_route(struct ucma_ref id, struct ucma_abi_query_route_resp *reply)
{
	*reply = (struct ucma_abi_query_route_resp){ .ibdev_index = UCMA_NO_INDEX };
	return query(id, UCMA_CMD_QUERY_ROUTE, 0, reply, sizeof(*reply));
}

int ucma_query_address(struct ucma_ref id, struct ucma_abi_query_addr_resp *reply)
{
	*reply = (struct ucma_abi_query_addr_resp){ .ibdev_index = UCMA_NO_INDEX };
	return query(id, UCMA_CMD_QUERY, UCMA_QUERY_ADDR, reply, sizeof(*reply));
}

int ucma_query_list(struct ucma_ref id, uint32_t option, void *reply, uint16_t size)
{
	memset(reply, 0, size);
	return query(id, UCMA_CMD_QUERY, option, reply, size);
}

int ucma_init_qp_attr(struct ucma_ref id, enum ibv_qp_state state, struct ib_uverbs_qp_attr *reply)
{
	struct ucma_abi_init_qp_attr message = {
		.response = (uintptr_t)reply,
		.id = id.handle,
		.qp_state = state,
	};

	memset(reply, 0, sizeof(*reply));
	return ASK(id, UCMA_CMD_INIT_QP_ATTR, message, sizeof(*reply));
}

int ucma_listen(struct ucma_ref id, int backlog)
{
	struct ucma_abi_listen message = { .id = id.handle, .backlog = (uint32_t)backlog };

	return TELL(id, UCMA_CMD_LISTEN, message);
}

int ucma_connect(struct ucma_ref id, const struct ucma_abi_conn_param *param,
		 struct ucma_abi_ece ece)
{
	struct ucma_abi_connect message = { .conn_param = *param, .id = id.handle, .ece = ece };

	return TELL(id, UCMA_CMD_CONNECT, message);
}

int ucma_accept(struct ucma_ref id, const void *uid, const struct ucma_abi_conn_param *param,
		struct ucma_abi_ece ece)
{
	struct ucma_abi_accept message = {
		.uid = (uintptr_t)uid,
		.conn_param = *param,
		.id = id.handle,
		.ece = ece,
	};

	return TELL(id, UCMA_CMD_ACCEPT, message);
}

int ucma_confirm(struct ucma_ref id)
{
	struct ucma_abi_accept message = { .id = id.handle };

	return TELL(id, UCMA_CMD_ACCEPT, message);
}

int ucma_reject(struct ucma_ref id, uint8_t reason, const void *data, uint8_t size)
{
	struct ucma_abi_reject message = {
		.id = id.handle,
		.private_data_len = size,
		.reason = reason,
	};

	if (size > 0)
		memcpy(message.private_data, data, size);
	return TELL(id, UCMA_CMD_REJECT, message);
}

int ucma_notify(struct ucma_ref id, enum ibv_event_type event)
{
	struct ucma_abi_notify message = { .id = id.handle, .event = event };

	return TELL(id, UCMA_CMD_NOTIFY, message);
}

int ucma_disconnect(struct ucma_ref id)
{
	struct ucma_abi_disconnect message = { .id = id.handle };

	return TELL(id, UCMA_CMD_DISCONNECT, message);
}

int ucma_get_event(int fd, struct ucma_abi_event_resp *reply)
{
	struct ucma_abi_get_event message = { .response = (uintptr_t)reply };

	memset(reply, 0, sizeof(*reply));
	reply->id = UCMA_NO_HANDLE;
	return submit(fd, &reply->id, &message, sizeof(message),
		      HEADER(UCMA_CMD_GET_EVENT, sizeof(*reply)));
}

int ucma_write_event(struct ucma_ref id, enum rdma_cm_event_type type, int status, uint64_t arg)
{
	struct ucma_abi_write_cm_event message;

	/* An initializer would leave the tail of the union undefined. */
	memset(&message, 0, sizeof(message));
	message.id = id.handle;
	message.event = type;
	message.status = (uint32_t)status;
	message.param.arg = arg;
	return TELL(id, UCMA_CMD_WRITE_CM_EVENT, message);
}
