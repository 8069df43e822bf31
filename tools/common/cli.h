/* SPDX-License-Identifier: BSD-2-Clause */
/* The command line and the messages of every tool. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

#include "util/compiler.h"

/* The exit status for a faulty command line. Any other failure gives EXIT_FAILURE. */
#define EXIT_USAGE 2

/* Options without a letter take their keys from here upward. */
#define CLI_LONG_ONLY 256

struct cli_option {
	int key;           /* its letter, or CLI_LONG_ONLY + n */
	const char *value; /* what the help calls its value; NULL if it takes none */
	const char *help;
	const char *name; /* the long form without its dashes, if it has one */
};

struct cli {
	const char *usage;                /* the help's text between "Usage: " and the options */
	const struct cli_option *options; /* up to a key of 0 */
	bool operands;                    /* whether it takes arguments besides options */
};

/* A row for an option that has only a letter. */
#define CLI_OPTION(letter, value_name, text)                         \
	{                                                            \
		.key = (letter), .value = (value_name), .help = text \
	}

/*
 * Returns the next option's key, with its value in optarg; or 0 at the end, with the operands from
 * argv[optind] on. Answers -h, --help, --version and any mistake itself, and exits.
 */
int cli_next(const struct cli *cli, int argc, char **argv);

/* The value of the option that cli_next() just returned. A bad one exits, naming the option. */
uint64_t cli_number(uint64_t low, uint64_t high);
uint64_t cli_size(uint64_t low, uint64_t high); /* also 4k, 1 MiB */
uint16_t cli_port(void);
int cli_word(const char *const *words); /* an index into @words, which ends with NULL */

/* One line on stderr, after the program's name. The _errno form appends errno's text. */
void complain(const char *format, ...) PRINTF_LIKE(1, 2);
_Noreturn void die(const char *format, ...) PRINTF_LIKE(1, 2);
_Noreturn void die_errno(const char *format, ...) PRINTF_LIKE(1, 2);
_Noreturn void die_usage(const char *format, ...) PRINTF_LIKE(1, 2);

/* Zeroed memory; exits if there is none. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));

/* What main() returns on success: EXIT_SUCCESS, unless the output could not be written. */
int cli_finish(void);
