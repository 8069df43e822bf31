/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Short forms of the common verbs, for an id whose QP the library manages.
 *
 * Unlike libibverbs' own calls, those of this header fail with -1 (or NULL) and errno. A buffer
 * that is posted belongs to the device until its completion is polled, unless it is sent with
 * IBV_SEND_INLINE. Its context comes back as the completion's wr_id.
 */
#ifndef RDMA_VERBS_H
#define RDMA_VERBS_H

#include <assert.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * rdma_create_srq() - make a shared receive queue for an id
 * @id: an id that has a device and no SRQ
 * @pd: a protection domain of id->verbs, or NULL for id->pd
 * @attr: as for ibv_create_srq(); receives the real capacities
 *
 * The queue is id->srq, until rdma_destroy_srq(). A QP made for @id afterwards uses it. On an
 * IBV_QPT_XRC_RECV id it is an XRC queue, with a completion queue in id->recv_cq.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EINVAL: @id has an SRQ or no device, or @pd does not fit it.
 * - Those of ibv_create_srq().
 *
 * See also: rdma_post_recv()
 */
int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr);

/**
 * rdma_create_srq_ex() - rdma_create_srq() with extended attributes
 * @id: an id that has a device and no SRQ
 * @attr: as for ibv_create_srq_ex(), with IBV_SRQ_INIT_ATTR_TYPE; receives what the library chose
 *
 * The protection domain, and an XRC queue's domain and completion queue, have defaults. The queue
 * is id->srq, until rdma_destroy_srq().
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EINVAL: @attr names no type.
 * - Those of rdma_create_srq().
 */
int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr);

/**
 * rdma_destroy_srq() - destroy id->srq, and a completion queue that was made for it
 * @id: the id; nothing happens if it has no SRQ
 *
 * Destroy the QPs that use the queue first: until then it stays.
 */
void rdma_destroy_srq(struct rdma_cm_id *id);

/**
 * rdma_seterrno() - turn the result of a verbs call into -1 and errno
 * @ret: 0, or a positive errno
 *
 * Return: 0 if @ret is 0; else -1, with errno set to @ret.
 */
static inline int rdma_seterrno(int ret)
{
	if (ret == 0)
		return 0;
	/* Some providers answer in this very form already. */
	if (ret != -1)
		errno = ret;
	return -1;
}

/* Names that start with hawser_inline_ serve the functions below, and are no part of the API. */

static inline struct ibv_mr *hawser_inline_register(struct rdma_cm_id *id, void *addr,
						    size_t length, unsigned int remote_access)
{
	if (!id || !id->pd) {
		errno = EINVAL;
		return NULL;
	}
	/* The macro of this name would call a newer symbol, for flags that are not constant. */
	return (ibv_reg_mr)(id->pd, addr, length, (int)(IBV_ACCESS_LOCAL_WRITE | remote_access));
}

static inline int hawser_inline_segment(struct ibv_sge *segment, void *addr, size_t length,
					const struct ibv_mr *mr)
{
	segment->addr = (uintptr_t)addr;
	segment->length = (uint32_t)length;
	segment->lkey = mr ? mr->lkey : 0;
	return rdma_seterrno(segment->length == length ? 0 : EMSGSIZE);
}

static inline void hawser_inline_request(struct ibv_send_wr *request, enum ibv_wr_opcode opcode,
					 void *context, struct ibv_sge *sgl, int nsge, int flags)
{
	memset(request, 0, sizeof(*request));
	request->wr_id = (uintptr_t)context;
	request->sg_list = sgl;
	request->num_sge = nsge;
	request->opcode = opcode;
	request->send_flags = (unsigned int)flags;
}

static inline int hawser_inline_post(struct rdma_cm_id *id, struct ibv_send_wr *request)
{
	struct ibv_send_wr *refused;

	return rdma_seterrno(id && id->qp ? ibv_post_send(id->qp, request, &refused) : EINVAL);
}

static inline int hawser_inline_wait(struct ibv_cq *cq, struct ibv_comp_channel *channel,
				     struct ibv_wc *wc)
{
	int armed = 0;

	if (!cq || !channel)
		return rdma_seterrno(EINVAL);

	/* A completion that came before the queue was armed raises no event: poll in between. */
	for (;; armed = !armed) {
		struct ibv_cq *woken;
		void *context;
		int found = ibv_poll_cq(cq, 1, wc);

		if (found != 0)
			return found > 0 ? found : rdma_seterrno(EIO);
		if (!armed) {
			if (rdma_seterrno(ibv_req_notify_cq(cq, 0)))
				return -1;
		} else {
			if (ibv_get_cq_event(channel, &woken, &context))
				return -1;
			ibv_ack_cq_events(woken, 1);
		}
	}
}

/**
 * rdma_reg_msgs() - register memory for this end's own sends, receives, reads and writes
 * @id: an id that has a device; the memory joins id->pd
 * @addr: the start of the memory
 * @length: its size
 *
 * Return: a region for rdma_dereg_mr(), or NULL with errno.
 *
 * Errors:
 * - EINVAL: @id has no device.
 * - ENOMEM: It would pass the limit on locked memory.
 *
 * See also: rdma_post_send(), rdma_post_recv(), ibv_reg_mr()
 */
static inline struct ibv_mr *rdma_reg_msgs(struct rdma_cm_id *id, void *addr, size_t length)
{
	return hawser_inline_register(id, addr, length, 0);
}

/**
 * rdma_reg_read() - register memory that a peer with its rkey may also read
 * @id: an id that has a device; the memory joins id->pd
 * @addr: the start of the memory
 * @length: its size
 *
 * The peer needs the memory's address and the region's rkey for its rdma_post_read().
 *
 * Return: a region for rdma_dereg_mr(), or NULL with errno.
 *
 * Errors:
 * - Those of rdma_reg_msgs().
 */
static inline struct ibv_mr *rdma_reg_read(struct rdma_cm_id *id, void *addr, size_t length)
{
	return hawser_inline_register(id, addr, length, IBV_ACCESS_REMOTE_READ);
}

/**
 * rdma_reg_write() - register memory that a peer with its rkey may also write
 * @id: an id that has a device; the memory joins id->pd
 * @addr: the start of the memory
 * @length: its size
 *
 * The peer needs the memory's address and the region's rkey for its rdma_post_write().
 *
 * Return: a region for rdma_dereg_mr(), or NULL with errno.
 *
 * Errors:
 * - Those of rdma_reg_msgs().
 */
static inline struct ibv_mr *rdma_reg_write(struct rdma_cm_id *id, void *addr, size_t length)
{
	return hawser_inline_register(id, addr, length, IBV_ACCESS_REMOTE_WRITE);
}

/**
 * rdma_dereg_mr() - free a region, but not its memory
 * @mr: the region
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EINVAL: @mr is NULL.
 * - EBUSY: A memory window is bound to it.
 */
static inline int rdma_dereg_mr(struct ibv_mr *mr)
{
	return rdma_seterrno(mr ? ibv_dereg_mr(mr) : EINVAL);
}

/**
 * rdma_post_recvv() - offer several buffers for one incoming message
 * @id: the buffers go to id->srq if there is one, else to id->qp
 * @context: names the completion
 * @sgl: the buffers; the array itself is copied
 * @nsge: their number
 *
 * The message fills the buffers in order. rdma_get_recv_comp() reports it.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EINVAL: @id has neither queue.
 * - ENOMEM: The queue is full.
 */
static inline int rdma_post_recvv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				  int nsge)
{
	struct ibv_recv_wr request = { (uintptr_t)context, NULL, sgl, nsge };
	struct ibv_recv_wr *refused;

	if (id && id->srq)
		return rdma_seterrno(ibv_post_srq_recv(id->srq, &request, &refused));
	return rdma_seterrno(id && id->qp ? ibv_post_recv(id->qp, &request, &refused) : EINVAL);
}

/**
 * rdma_post_sendv() - send several buffers as one message
 * @id: a connected id
 * @context: names the completion
 * @sgl: the buffers; the array itself is copied
 * @nsge: their number
 * @flags: of enum ibv_send_flags
 *
 * The peer must have posted a receive that is large enough. With IBV_SEND_SIGNALED, or on a QP made
 * with sq_sig_all, rdma_get_send_comp() reports the outcome.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EINVAL: @id has no connected QP.
 * - ENOMEM: The send queue is full. Entries are freed by polling a completion.
 */
static inline int rdma_post_sendv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				  int nsge, int flags)
{
	struct ibv_send_wr request;

	hawser_inline_request(&request, IBV_WR_SEND, context, sgl, nsge, flags);
	return hawser_inline_post(id, &request);
}

/**
 * rdma_post_readv() - read the peer's memory into several buffers
 * @id: a connected id
 * @context: names the completion
 * @sgl: the buffers; the array itself is copied
 * @nsge: their number
 * @flags: of enum ibv_send_flags
 * @remote_addr: where the peer's bytes start
 * @rkey: the key of the peer's region
 *
 * The peer's program takes no part; it registered the memory with rdma_reg_read(). A bad @rkey or
 * range shows in the completion, which rdma_get_send_comp() reports.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - Those of rdma_post_sendv().
 */
static inline int rdma_post_readv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				  int nsge, int flags, uint64_t remote_addr, uint32_t rkey)
{
	struct ibv_send_wr request;

	hawser_inline_request(&request, IBV_WR_RDMA_READ, context, sgl, nsge, flags);
	request.wr.rdma.remote_addr = remote_addr;
	request.wr.rdma.rkey = rkey;
	return hawser_inline_post(id, &request);
}

/**
 * rdma_post_writev() - write several buffers into the peer's memory
 * @id: a connected id
 * @context: names the completion
 * @sgl: the buffers; the array itself is copied
 * @nsge: their number
 * @flags: of enum ibv_send_flags
 * @remote_addr: where the bytes are to go
 * @rkey: the key of the peer's region
 *
 * The peer's program takes no part and gets no notice; it registered the memory with
 * rdma_reg_write(). A bad @rkey or range shows in the status of the completion, which
 * rdma_get_send_comp() reports.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - Those of rdma_post_sendv().
 */
static inline int rdma_post_writev(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				   int nsge, int flags, uint64_t remote_addr, uint32_t rkey)
{
	struct ibv_send_wr request;

	hawser_inline_request(&request, IBV_WR_RDMA_WRITE, context, sgl, nsge, flags);
	request.wr.rdma.remote_addr = remote_addr;
	request.wr.rdma.rkey = rkey;
	return hawser_inline_post(id, &request);
}

/**
 * rdma_post_recv() - offer a buffer for one incoming message
 * @id: the buffer goes to id->srq if there is one, else to id->qp
 * @context: names the completion
 * @addr: the buffer; on a datagram id, 40 bytes of header come before the message
 * @length: its size
 * @mr: the region that holds it
 *
 * Post it before the peer sends. rdma_get_recv_comp() reports the message, with its size in
 * byte_len.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EINVAL: The buffer is not within @mr.
 * - EMSGSIZE: @length is 4 GiB or more.
 * - Those of rdma_post_recvv().
 */
static inline int rdma_post_recv(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				 struct ibv_mr *mr)
{
	struct ibv_sge segment;

	if (!mr || length > mr->length ||
	    (uintptr_t)addr - (uintptr_t)mr->addr > mr->length - length)
		return rdma_seterrno(EINVAL);
	if (hawser_inline_segment(&segment, addr, length, mr))
		return -1;
	return rdma_post_recvv(id, context, &segment, 1);
}

/**
 * rdma_post_send() - send a buffer as one message
 * @id: a connected id
 * @context: names the completion
 * @addr: the buffer
 * @length: its size
 * @mr: the region that holds it; may be NULL with IBV_SEND_INLINE
 * @flags: of enum ibv_send_flags
 *
 * The peer must have offered a buffer that is large enough, with rdma_post_recv(). With
 * IBV_SEND_SIGNALED, or on a QP made with sq_sig_all, rdma_get_send_comp() reports the outcome.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EMSGSIZE: @length is 4 GiB or more.
 * - Those of rdma_post_sendv().
 */
static inline int rdma_post_send(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				 struct ibv_mr *mr, int flags)
{
	struct ibv_sge segment;

	if (hawser_inline_segment(&segment, addr, length, mr))
		return -1;
	return rdma_post_sendv(id, context, &segment, 1, flags);
}

/**
 * rdma_post_read() - read the peer's memory into a buffer
 * @id: a connected id
 * @context: names the completion
 * @addr: the buffer
 * @length: how many bytes
 * @mr: the region that holds it
 * @flags: of enum ibv_send_flags
 * @remote_addr: where the peer's bytes start
 * @rkey: the key of the peer's region
 *
 * This is rdma_post_readv() for one buffer.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - Those of rdma_post_send().
 */
static inline int rdma_post_read(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				 struct ibv_mr *mr, int flags, uint64_t remote_addr, uint32_t rkey)
{
	struct ibv_sge segment;

	if (hawser_inline_segment(&segment, addr, length, mr))
		return -1;
	return rdma_post_readv(id, context, &segment, 1, flags, remote_addr, rkey);
}

/**
 * rdma_post_write() - write a buffer into the peer's memory
 * @id: a connected id
 * @context: names the completion
 * @addr: the buffer
 * @length: its size
 * @mr: the region that holds it; may be NULL with IBV_SEND_INLINE
 * @flags: of enum ibv_send_flags
 * @remote_addr: where the bytes are to go
 * @rkey: the key of the peer's region
 *
 * This is rdma_post_writev() for one buffer.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - Those of rdma_post_send().
 */
static inline int rdma_post_write(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				  struct ibv_mr *mr, int flags, uint64_t remote_addr, uint32_t rkey)
{
	struct ibv_sge segment;

	if (hawser_inline_segment(&segment, addr, length, mr))
		return -1;
	return rdma_post_writev(id, context, &segment, 1, flags, remote_addr, rkey);
}

/**
 * rdma_post_ud_send() - send a datagram, with RDMA_UDP_QKEY
 * @id: a datagram id
 * @context: names the completion
 * @addr: the buffer
 * @length: its size, up to the path's MTU
 * @mr: the region that holds it; may be NULL with IBV_SEND_INLINE
 * @flags: of enum ibv_send_flags
 * @ah: the destination's address handle, which must live until the send completes
 * @remote_qpn: the destination's QP number
 *
 * The param.ud of the event that follows rdma_connect() or rdma_join_multicast() has the QP number,
 * and the attributes for ibv_create_ah(). A datagram may be lost without notice.
 *
 * Return: 0, or -1 with errno.
 *
 * Errors:
 * - EINVAL: @ah is NULL.
 * - Those of rdma_post_send().
 */
static inline int rdma_post_ud_send(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				    struct ibv_mr *mr, int flags, struct ibv_ah *ah,
				    uint32_t remote_qpn)
{
	struct ibv_send_wr request;
	struct ibv_sge segment;

	if (!ah)
		return rdma_seterrno(EINVAL);
	if (hawser_inline_segment(&segment, addr, length, mr))
		return -1;
	hawser_inline_request(&request, IBV_WR_SEND, context, &segment, 1, flags);
	request.wr.ud.ah = ah;
	request.wr.ud.remote_qpn = remote_qpn;
	request.wr.ud.remote_qkey = RDMA_UDP_QKEY;
	return hawser_inline_post(id, &request);
}

/**
 * rdma_get_send_comp() - wait for a send, read or write to complete
 * @id: an id whose send completion queue the library made
 * @wc: receives the completion; its status says whether the work succeeded
 *
 * It sleeps until there is one. Unless the QP was made with sq_sig_all, work that succeeds has a
 * completion only if it was posted with IBV_SEND_SIGNALED.
 *
 * Return: 1, or -1 with errno.
 *
 * Errors:
 * - EINVAL: The library made no such queue for @id.
 * - EINTR: A signal came first.
 * - EIO: The queue cannot be polled.
 */
static inline int rdma_get_send_comp(struct rdma_cm_id *id, struct ibv_wc *wc)
{
	return id ? hawser_inline_wait(id->send_cq, id->send_cq_channel, wc)
		  : rdma_seterrno(EINVAL);
}

/**
 * rdma_get_recv_comp() - wait for a receive to complete
 * @id: an id whose receive completion queue the library made
 * @wc: receives the completion; its status says whether a message came
 *
 * It sleeps until there is one. After rdma_disconnect(), each receive that is still posted
 * completes with IBV_WC_WR_FLUSH_ERR.
 *
 * Return: 1, or -1 with errno.
 *
 * Errors:
 * - Those of rdma_get_send_comp().
 */
static inline int rdma_get_recv_comp(struct rdma_cm_id *id, struct ibv_wc *wc)
{
	return id ? hawser_inline_wait(id->recv_cq, id->recv_cq_channel, wc)
		  : rdma_seterrno(EINVAL);
}

#ifdef __cplusplus
}
#endif

#endif
