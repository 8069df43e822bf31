// SPDX-License-Identifier: BSD-2-Clause
/* rcopy: copies a file over an rsocket. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "rcopy.h"

static const struct cli cli = {
	.usage =
		"rcopy [OPTION...]                             the server\n"
		"       rcopy [OPTION...] FILE SERVER[:DESTINATION]  the client\n\n"
		"Copies a file to the server, which runs until it is stopped. DESTINATION is FILE\n"
		"unless given; one that ends in / is a folder. Put an IPv6 address in [brackets].\n"
		"The server takes files from anyone, and writes only below its directory.",
	.options =
		(const struct cli_option[]){
			OPTION_LOCAL,
			OPTION_FORMAT,
			OPTION_PORT(7427),
			{ 'd', "DIRECTORY", "the server's directory (the current one)",
			  "directory" },
			{ 0 },
		},
	.operands = true,
};

/* Cuts SERVER[:DESTINATION] in two. Returns the destination, which is NULL if there is none. */
static const char *split_target(char *target, const char **server)
{
	struct in6_addr address;
	char *rest = target;

	*server = target;
	if (inet_pton(AF_INET6, target, &address) == 1)
		return NULL;
	if (*target == '[') {
		rest = strchr(target, ']');
		if (!rest || (rest[1] && rest[1] != ':'))
			die_usage("'%s' is not [ADDRESS] or [ADDRESS]:DESTINATION", target);
		*rest++ = '\0';
		++*server;
	}
	rest = strchr(rest, ':');
	if (rest)
		*rest++ = '\0';
	if (!**server)
		die_usage("the server's name is missing");
	return rest;
}

static void copy(struct net *net, const char *source, char *target)
{
	const char *destination = split_target(target, &net->query.server) ?: source;
	size_t length = strlen(destination);
	bool is_folder = !length || destination[length - 1] == '/';
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s%s", destination, is_folder ? basename(source) : "") >=
	    PATH_MAX)
		die("the destination is longer than %d bytes", PATH_MAX - 1);
	rcopy_send(net, source, path);
}

int main(int argc, char **argv)
{
	struct net net = { NET_DEFAULTS(SOCK_STREAM, 7427), .style = NET_BLOCKING,
			   .serves_many = true };
	const char *directory = NULL;
	int key;

	while ((key = cli_next(&cli, argc, argv))) {
		if (key == 'd')
			directory = optarg;
		else
			net_option(&net, key);
	}
	if (optind == argc)
		rcopy_serve(&net, directory ?: ".");
	if (argc - optind != 2)
		die_usage("a copy takes one file and one server");
	if (directory)
		die_usage("-d is for the server");
	copy(&net, argv[optind], argv[optind + 1]);
	return cli_finish();
}
