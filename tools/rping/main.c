// SPDX-License-Identifier: BSD-2-Clause
/* rping's command line, and what its two ends share. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "rping.h"

/* The smallest holds the longest heading, "rdma-ping-4294967295: ", and a NUL. */
#define TEXT_MIN 23
#define TEXT_MAX 65535

/* A ping has three requests, and their completions may lag behind the answers to them. */
#define SEND_DEPTH 16

#define PROBE_AFTER_MS 2000
#define PROBE_ID UINT64_MAX

struct options options = { .query.port = 7174, .size = 64 };

static const struct cli cli = {
	.usage = "rping -s [OPTION...]             the server\n"
		 "       rping -c -a ADDRESS [OPTION...]  the client\n\n"
		 "Tests a reliable connection: the server reads each ping from the client's\n"
		 "memory and writes it back.",
	.options =
		(const struct cli_option[]){
			CLI_OPTION('s', NULL, "be the server"),
			CLI_OPTION('c', NULL, "be the client"),
			CLI_OPTION('a', "ADDRESS",
				   "the server's address (0.0.0.0; :: for IPv6 too)"),
			CLI_OPTION('I', "ADDRESS", "the client's own address (any)"),
			OPTION_PORT(7174),
			CLI_OPTION('S', "SIZE", "bytes in a ping; for the server, the most (64)"),
			CLI_OPTION('C', "COUNT", "pings that the client sends (no end)"),
			CLI_OPTION('v', NULL, "print each ping"),
			CLI_OPTION('V', NULL, "check what comes back"),
			CLI_OPTION('d', NULL, "print each event and completion"),
			CLI_OPTION('P', NULL, "serve any number of clients, without end"),
			CLI_OPTION('q', NULL, "manage the queue pair here, not in the library"),
			{ 0 },
		},
};

static void parse_options(int argc, char **argv)
{
	const char *address = NULL, *source = NULL;
	bool client = false, server = false;
	int key;

	while ((key = cli_next(&cli, argc, argv))) {
		server |= key == 's';
		client |= key == 'c';
		options.verbose |= key == 'v';
		options.validate |= key == 'V';
		options.debug |= key == 'd';
		options.persistent |= key == 'P';
		options.own_qp |= key == 'q';
		if (key == 'a')
			address = optarg;
		else if (key == 'I')
			source = optarg;
		else if (key == 'p')
			options.query.port = cli_port();
		else if (key == 'S')
			options.size = cli_size(TEXT_MIN, TEXT_MAX);
		else if (key == 'C')
			options.count = cli_number(0, INT64_MAX);
	}
	if (client == server)
		die_usage("choose one of -s (server) and -c (client)");
	if (client && !address)
		die_usage("-c needs the server's address in -a");
	options.query.server = client ? address : NULL;
	options.query.local = client ? source : address ?: "0.0.0.0";
}

static void trace(const struct notice *notice)
{
	if (notice->kind == NOTICE_EVENT)
		printf("%s, status %d\n", rdma_event_str(notice->event.event),
		       notice->event.status);
	else if (notice->completion.status != IBV_WC_SUCCESS)
		printf("completion: %s\n", ibv_wc_status_str(notice->completion.status));
	else
		printf("completion: opcode %d\n", notice->completion.opcode);
	fflush(stdout);
}

/* A flushed request only heralds the event that tells why; a flushed probe shows that none came. */
static bool is_news(const struct notice *notice)
{
	const struct ibv_wc *completion = &notice->completion;

	if (notice->kind != NOTICE_COMPLETION)
		return true;
	if (completion->wr_id == PROBE_ID)
		return completion->status != IBV_WC_SUCCESS;
	return completion->status != IBV_WC_WR_FLUSH_ERR;
}

struct notice next_notice(struct hub *hub)
{
	struct notice notice;

	do {
		notice = hub_wait(hub, PROBE_AFTER_MS);
		if (options.debug && notice.kind != NOTICE_TIMEOUT)
			trace(&notice);
	} while (!is_news(&notice));
	return notice;
}

/* An empty write needs no key and no receive, and the other program never sees it. */
void probe(struct link *link)
{
	struct ibv_send_wr request = { .wr_id = PROBE_ID, .opcode = IBV_WR_RDMA_WRITE }, *bad;

	/* A queue that refuses it has failed already, or is full of requests that will tell. */
	ibv_post_send(link->qp, &request, &bad);
}

bool open_link(struct hub *hub, struct link *link, unsigned int texts, unsigned int access,
	       struct rdma_conn_param *parameters)
{
	const struct link_options shape = {
		.sends = SEND_DEPTH,
		.receives = 1,
		.buffer_size = TEXT + texts * options.size,
		.access = access,
		.own_qp = options.own_qp,
	};

	if (!link_open(hub, link, &shape))
		return false;
	if (link_receive(link, INBOX, sizeof(struct advertisement))) {
		complain("cannot post a receive: %s", strerror(errno));
		return false;
	}
	*parameters = (struct rdma_conn_param){
		.responder_resources = 1,
		.initiator_depth = 1,
		.retry_count = 6, /* To rxe, 7 means for ever. */
		.rnr_retry_count = 7,
		.qp_num = link->qp->qp_num,
	};
	return true;
}

const char *take_completion(struct link *link, const struct ibv_wc *completion)
{
	if (completion->status != IBV_WC_SUCCESS)
		return completion_explain(completion->status);
	if (completion->opcode != IBV_WC_RECV)
		return NULL;
	if (completion->byte_len != sizeof(struct advertisement))
		return "the other end is not rping: its message is not 16 bytes long";
	/* This fails only on a connection that has ended, and an event will tell of that. */
	link_receive(link, INBOX, sizeof(struct advertisement));
	return NULL;
}

void print_text(const char *label, const char *text, size_t size)
{
	if (!options.verbose)
		return;
	printf("%s: ", label);
	for (size_t i = 0; i < size && text[i]; i++)
		putchar(isprint((unsigned char)text[i]) ? text[i] : '?');
	putchar('\n');
	fflush(stdout);
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo *address;
	bool succeeded = true;
	struct hub hub;

	parse_options(argc, argv);
	hub_open(&hub);
	address = address_resolve(&options.query);
	if (options.query.server)
		run_client(&hub, address);
	else
		succeeded = run_server(&hub, address);
	rdma_freeaddrinfo(address);
	hub_close(&hub);
	return succeeded ? cli_finish() : EXIT_FAILURE;
}
