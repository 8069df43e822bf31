// SPDX-License-Identifier: BSD-2-Clause
#include "address.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>

#include "util/sockaddr.h"

bool address_option(struct address_query *query, int key)
{
	static const char *const formats[] = { "name", "ip", "ipv6", "gid", NULL };

	switch (key) {
	case 's':
		query->server = optarg;
		return true;
	case 'b':
		query->local = optarg;
		return true;
	case 'f':
		query->format = cli_word(formats);
		return true;
	case 'p':
		query->port = cli_port();
		return true;
	default:
		return false;
	}
}

static struct rdma_addrinfo hints_for(const struct address_query *query)
{
	struct rdma_addrinfo hints = { .ai_port_space = query->port_space ?: RDMA_PS_TCP };
	bool datagrams = hints.ai_port_space == RDMA_PS_UDP || hints.ai_port_space == RDMA_PS_IPOIB;

	hints.ai_qp_type = query->qp_type ?: datagrams ? IBV_QPT_UD : IBV_QPT_RC;
	if (query->format != ADDRESS_NAME)
		hints.ai_flags = RAI_NUMERICHOST;
	if (query->format == ADDRESS_IPV6 || query->format == ADDRESS_GID) {
		hints.ai_flags |= RAI_FAMILY;
		hints.ai_family = query->format == ADDRESS_GID ? AF_IB : AF_INET6;
	}
	return hints;
}

static struct rdma_addrinfo *look_up(const char *host, uint16_t port,
				     const struct rdma_addrinfo *hints)
{
	struct rdma_addrinfo *found;
	char service[sizeof("65535")];

	snprintf(service, sizeof(service), "%u", port);
	errno = 0;

	int error = rdma_getaddrinfo(host, service, hints, &found);

	if (!error)
		return found;
	if (!host)
		host = "the local address";
	if (errno == ENODEV)
		die_errno("cannot use RDMA");
	if (error == -1 || error == EAI_SYSTEM)
		die_errno("cannot resolve '%s'", host);
	die("cannot resolve '%s': %s", host, gai_strerror(error));
}

struct rdma_addrinfo *address_resolve(const struct address_query *query)
{
	struct rdma_addrinfo hints = hints_for(query), passive = hints;
	const char *wildcard = query->format == ADDRESS_GID ? "::" : NULL;

	passive.ai_flags |= RAI_PASSIVE;
	if (!query->server)
		return look_up(query->local ?: wildcard, query->port, &passive);
	if (!query->local)
		return look_up(query->server, query->port, &hints);

	struct rdma_addrinfo *local = look_up(query->local, 0, &passive);

	hints.ai_src_addr = local->ai_src_addr;
	hints.ai_src_len = local->ai_src_len;
	/* Of a name with addresses in both families, only the source's family can be reached. */
	hints.ai_family = local->ai_family;
	hints.ai_flags |= RAI_FAMILY;

	struct rdma_addrinfo *found = look_up(query->server, query->port, &hints);

	rdma_freeaddrinfo(local);
	return found;
}

void announce_listening(const struct sockaddr *address)
{
	printf("listening on %s port %u\n", sockaddr_format_host(address).text,
	       ntohs(sockaddr_port(address)));
	fflush(stdout);
}
