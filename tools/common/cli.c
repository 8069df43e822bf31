// SPDX-License-Identifier: BSD-2-Clause
#include "cli.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "util/parse.h"

#define OPTIONS_MAX 48
#define KEY_HELP 0x7f00
#define KEY_VERSION 0x7f01

/* The option being parsed, as the user spelled it. */
static char current[64];

static PRINTF_LIKE(1, 0) void report(const char *format, va_list args, const char *separator,
				     const char *suffix)
{
	char text[1024];

	vsnprintf(text, sizeof(text), format, args);
	/* What it quotes, from a user or a peer, must not break the line or drive the terminal. */
	for (char *c = text; *c; c++)
		if ((unsigned char)*c < ' ' || *c == 0x7f)
			*c = '?';
	fflush(stdout);
	fprintf(stderr, "%s: %s%s%s\n", program_invocation_short_name, text, separator, suffix);
}

#define REPORT(format, separator, suffix)                \
	do {                                             \
		va_list args;                            \
		va_start(args, format);                  \
		report(format, args, separator, suffix); \
		va_end(args);                            \
	} while (0)

void complain(const char *format, ...)
{
	REPORT(format, "", "");
}

/* These skip the exit handlers, which could pull libraries from under other threads. */
void die(const char *format, ...)
{
	REPORT(format, "", "");
	_exit(EXIT_FAILURE);
}

void die_errno(const char *format, ...)
{
	const char *cause =
		errno == ENODEV ? "No such device ('hawser doctor' tells why)" : strerror(errno);

	REPORT(format, ": ", cause);
	_exit(EXIT_FAILURE);
}

void die_usage(const char *format, ...)
{
	REPORT(format, "; ", "try --help");
	_exit(EXIT_USAGE);
}

void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count ?: 1, size ?: 1);

	if (!memory)
		die("out of memory");
	return memory;
}

int cli_finish(void)
{
	if (fflush(stdout) || ferror(stdout))
		die("cannot write the output");
	return EXIT_SUCCESS;
}

static int format_synopsis(const struct cli_option *option, char *text, size_t size)
{
	const char letter[] = { '-', (char)option->key, '\0' };
	bool has_letter = option->key < CLI_LONG_ONLY;

	return snprintf(text, size, "%s%s%s%s%s%s", has_letter ? letter : "",
			has_letter && option->name ? ", " : "", option->name ? "--" : "",
			option->name ?: "", option->value ? " " : "", option->value ?: "");
}

static void print_help(const struct cli *cli)
{
	const struct cli_option *option;
	int width = sizeof("--version") - 1;
	char synopsis[64];

	for (option = cli->options; option->key; option++)
		width = max(width, format_synopsis(option, synopsis, sizeof(synopsis)));
	printf("Usage: %s\n\n", cli->usage);
	for (option = cli->options; option->key; option++) {
		format_synopsis(option, synopsis, sizeof(synopsis));
		printf("  %-*s  %s\n", width, synopsis, option->help);
	}
	printf("  %-*s  print this help\n", width, "--help");
	printf("  %-*s  print the version\n", width, "--version");
}

static int next_key(const struct cli *cli, int argc, char **argv)
{
	struct option names[OPTIONS_MAX + 3] = {
		{ .name = "help", .val = KEY_HELP },
		{ .name = "version", .val = KEY_VERSION },
	};
	char letters[2 * OPTIONS_MAX + 2] = ":";
	size_t name_count = 2, length = 1;
	int index = -1;

	for (const struct cli_option *option = cli->options; option->key; option++) {
		assert(option - cli->options < OPTIONS_MAX);
		if (option->name)
			names[name_count++] =
				(struct option){ option->name, !!option->value, NULL, option->key };
		if (option->key < CLI_LONG_ONLY) {
			letters[length++] = option->key;
			if (option->value)
				letters[length++] = ':';
		}
	}

	int key = getopt_long(argc, argv, letters, names, &index);

	if (index >= 0)
		snprintf(current, sizeof(current), "--%s", names[index].name);
	else
		snprintf(current, sizeof(current), "-%c", key);
	return key;
}

int cli_next(const struct cli *cli, int argc, char **argv)
{
	int before = optind;
	int key = next_key(cli, argc, argv);
	const char *word = argv[optind - 1];
	bool is_long = optind > before && strncmp(word, "--", 2) == 0;

	if (key == '?' && !is_long && optopt == 'h')
		key = KEY_HELP;
	switch (key) {
	case KEY_HELP:
		print_help(cli);
		_exit(cli_finish());
	case KEY_VERSION:
		printf("%s (Hawser) %s\n", program_invocation_short_name, HAWSER_VERSION);
		_exit(cli_finish());
	case ':':
		if (is_long)
			die_usage("%s needs a value", word);
		die_usage("-%c needs a value", optopt);
	case '?':
		if (is_long)
			die_usage("unknown option '%s'", word);
		die_usage("unknown option '-%c'", optopt);
	case -1:
		if (optind < argc && !cli->operands)
			die_usage("unexpected argument '%s'", argv[optind]);
		return 0;
	default:
		return key;
	}
}

static _Noreturn void die_range(const char *kind, uint64_t low, uint64_t high)
{
	die_usage("%s takes a %s from %" PRIu64 " to %" PRIu64 ", not '%s'", current, kind, low,
		  high, optarg);
}

uint64_t cli_number(uint64_t low, uint64_t high)
{
	uint64_t value;

	if (parse_number(optarg, low, high, &value))
		die_range("number", low, high);
	return value;
}

uint64_t cli_size(uint64_t low, uint64_t high)
{
	uint64_t value;

	if (parse_size(optarg, low, high, &value))
		die_range("size", low, high);
	return value;
}

uint16_t cli_port(void)
{
	return cli_number(0, UINT16_MAX);
}

int cli_word(const char *const *words)
{
	int index = parse_word(optarg, words);
	char choices[256] = "";
	size_t length = 0;

	if (index >= 0)
		return index;
	for (size_t i = 0; words[i] && length < sizeof(choices); i++) {
		const char *separator = words[i + 1] ? ", " : " or ";

		length += snprintf(choices + length, sizeof(choices) - length, "%s%s",
				   i ? separator : "", words[i]);
	}
	die_usage("%s takes %s, not '%s'", current, choices, optarg);
}
