// SPDX-License-Identifier: BSD-2-Clause
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "util/settings.h"

/* Longer messages are cut. A whole line stays within PIPE_BUF, so lines never interleave. */
#define MESSAGE_MAX 768
#define ESCAPE_SIZE 4
#define PREFIX_MAX 96

_Atomic(enum log_level) log_threshold = LOG_LEVEL_UNKNOWN;

/*
 * Nothing here takes a lock: a message may come from a signal handler, or from the child of a fork
 * that caught another thread half way.
 */
static struct {
	_Atomic(log_sink *) call;
	_Atomic(void *) context;
} redirection;

static struct {
	atomic_int fd;
	_Atomic(dev_t) device;
	_Atomic(ino_t) inode;
	atomic_bool failed;
} file = { .fd = -1 };

static void write_line(int fd, enum log_level level, const char *message)
{
	char line[PREFIX_MAX + MESSAGE_MAX * ESCAPE_SIZE];
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	int length = snprintf(line, sizeof(line), "hawser %lld.%06ld [%d:%d] %s: %s\n",
			      (long long)now.tv_sec, now.tv_nsec / 1000, getpid(), gettid(),
			      setting_table[SETTING_LOG].words[level], message);

	(void)!TEMP_FAILURE_RETRY(write(fd, line, min((size_t)length, sizeof(line) - 1)));
}

/* A daemon closes every descriptor and reuses the numbers: never write into one of its files. */
static bool file_is_ours(int fd)
{
	struct stat status;

	return fd >= 0 && fstat(fd, &status) == 0 && status.st_dev == file.device &&
	       status.st_ino == file.inode;
}

static int destination(void)
{
	const char *path = setting_text(SETTING_LOG_FILE);
	struct stat status;
	int fd = file.fd;

	if (!path || file.failed)
		return STDERR_FILENO;
	if (file_is_ours(fd))
		return fd;

	int opened = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);

	if (opened < 0 || fstat(opened, &status) != 0) {
		char message[MESSAGE_MAX];

		snprintf(message, sizeof(message), "cannot open HAWSER_LOG_FILE, using stderr: %s",
			 strerrordesc_np(errno));
		if (!atomic_exchange(&file.failed, true))
			write_line(STDERR_FILENO, LOG_LEVEL_WARN, message);
		return STDERR_FILENO;
	}
	file.device = status.st_dev;
	file.inode = status.st_ino;
	if (atomic_compare_exchange_strong(&file.fd, &fd, opened))
		return opened;
	close(opened);
	return fd;
}

bool log_enabled_slow(enum log_level level)
{
	enum log_level threshold = log_threshold;

	if (threshold == LOG_LEVEL_UNKNOWN) {
		int saved_errno = errno;
		int cancel_state;

		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);

		enum log_level wanted = (enum log_level)setting_number(SETTING_LOG);

		if (atomic_compare_exchange_strong(&log_threshold, &threshold, wanted))
			threshold = wanted;
		/* Open the file now: the first message may be that descriptors ran out. */
		if (threshold != LOG_LEVEL_OFF)
			destination();
		pthread_setcancelstate(cancel_state, NULL);
		errno = saved_errno;
	}
	return level <= threshold;
}

void log_redirect(log_sink *sink, void *context, enum log_level level)
{
	redirection.call = NULL;
	redirection.context = context;
	redirection.call = sink;
	log_threshold = sink ? level : LOG_LEVEL_UNKNOWN;
}

/* Names from users and peers stay text: they cannot forge a line or drive a terminal. */
static void escape(char *to, const char *from)
{
	for (; *from; from++) {
		unsigned char c = (unsigned char)*from;

		if (c < ' ' || c == 0x7f)
			to += snprintf(to, ESCAPE_SIZE + 1, "\\x%02x", c);
		else
			*to++ = (char)c;
	}
	*to = '\0';
}

void log_write(enum log_level level, int error, const char *format, ...)
{
	char raw[MESSAGE_MAX];
	char message[MESSAGE_MAX * ESCAPE_SIZE];
	int saved_errno = errno;
	int cancel_state;
	va_list args;

	va_start(args, format);
	vsnprintf(raw, sizeof(raw), format, args);
	va_end(args);
	if (error) {
		size_t length = strlen(raw);

		snprintf(raw + length, sizeof(raw) - length, ": %s",
			 strerrordesc_np(error) ?: "Unknown error");
	}
	escape(message, raw);

	log_sink *sink = redirection.call;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (sink)
		sink(redirection.context, level, message);
	else
		write_line(destination(), level, message);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}
