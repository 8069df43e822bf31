/* SPDX-License-Identifier: BSD-2-Clause */
/* MCMemberRecord requests to the subnet administrator (SA), and its replies. */
#pragma once

#include <infiniband/mad.h>
#include <infiniband/umad_sa_mcm.h>
#include <stdbool.h>

/* Statuses beside the 16-bit ones that a reply carries. */
#define SA_NO_ANSWER (-1)
#define SA_NOT_ASKED (-2)

#define SA_STATUS(code) (UMAD_SA_STATUS_##code << 8)

struct sa {
	char adapter[UMAD_CA_NAME_LEN];
	int port;
	__be64 subnet_prefix;
	ib_portid_t address;
	int fd, agent;
	void *buffer;
};

struct sa_request {
	int method;
	uint64_t components; /* UMAD_SA_MCM_COMP_MASK_* */
	struct umad_sa_mcmember_record record;
};

struct sa_reply {
	uint32_t transaction;
	int status;
	struct umad_sa_mcmember_record record;
};

/* A NULL @adapter or a @port of 0 means the first active InfiniBand one. Exits if it cannot. */
void sa_open(struct sa *sa, const char *adapter, int port);
void sa_close(struct sa *sa);

/* The kernel drops a reply that takes longer than @timeout_ms. @transaction is not 0. */
void sa_send(struct sa *sa, uint32_t transaction, const struct sa_request *request, int timeout_ms);

/* Returns false if no reply came within @timeout_ms, or a signal or something else did. */
bool sa_receive(struct sa *sa, struct sa_reply *reply, int timeout_ms);

const char *sa_explain(int status);
