/* SPDX-License-Identifier: BSD-2-Clause */
/* AF_IB: socket addresses that name an InfiniBand port and service directly, with no IP address. */
#ifndef _RDMA_IB_H
#define _RDMA_IB_H

#include <endian.h>
#include <linux/types.h>
#include <string.h>

#ifndef AF_IB
#define AF_IB 27
#endif
#ifndef PF_IB
#define PF_IB AF_IB
#endif

/* A GID, in network order. Reach its parts by the sib_ names below. */
struct ib_addr {
	union {
		__u8 uib_addr8[16];
		__be16 uib_addr16[8];
		__be32 uib_addr32[4];
		__be64 uib_addr64[2];
	} ib_u;
};

#define sib_raw ib_u.uib_addr8
#define sib_addr8 ib_u.uib_addr8
#define sib_addr16 ib_u.uib_addr16
#define sib_addr32 ib_u.uib_addr32
#define sib_addr64 ib_u.uib_addr64
#define sib_subnet_prefix ib_u.uib_addr64[0]
#define sib_interface_id ib_u.uib_addr64[1]

struct sockaddr_ib {
	unsigned short int sib_family; /* AF_IB */
	__be16 sib_pkey;
	__be32 sib_flowinfo;
	struct ib_addr sib_addr;
	__be64 sib_sid;      /* The service id: a port space and a port. */
	__be64 sib_sid_mask; /* The bits of it that are given; binding picks the rest. */
	__u64 sib_scope_id;
};

/**
 * ib_addr_any() - test for the wildcard GID, "::"
 * @a: the GID
 *
 * Return: 1 if it is, else 0.
 *
 * See also: ib_addr_loopback(), ib_addr_cmp()
 */
static inline int ib_addr_any(const struct ib_addr *a)
{
	return !a->sib_subnet_prefix && !a->sib_interface_id;
}

/**
 * ib_addr_loopback() - test for the loopback GID, "::1"
 * @a: the GID
 *
 * Return: 1 if it is, else 0.
 */
static inline int ib_addr_loopback(const struct ib_addr *a)
{
	return !a->sib_subnet_prefix && be64toh(a->sib_interface_id) == 1;
}

/**
 * ib_addr_set() - build a GID from four words in network order
 * @addr: receives the GID
 * @w1: the first half of the subnet prefix
 * @w2: its second half
 * @w3: the first half of the interface id
 * @w4: its second half
 *
 * See also: ib_addr_cmp()
 */
static inline void ib_addr_set(struct ib_addr *addr, __be32 w1, __be32 w2, __be32 w3, __be32 w4)
{
	const __be32 words[4] = { w1, w2, w3, w4 };

	memcpy(addr->sib_raw, words, sizeof(words));
}

/**
 * ib_addr_cmp() - put two GIDs in order
 * @a1: one
 * @a2: the other
 *
 * Return: less than 0 if @a1 comes first, 0 if they are equal, else more than 0.
 */
static inline int ib_addr_cmp(const struct ib_addr *a1, const struct ib_addr *a2)
{
	return memcmp(a1->sib_raw, a2->sib_raw, sizeof(a1->sib_raw));
}

#endif
