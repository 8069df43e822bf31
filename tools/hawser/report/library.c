// SPDX-License-Identifier: BSD-2-Clause
#include "library.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "hawser/text.h"
#include "util/settings.h"

#define SONAME "librdmacm.so.1"
#define VERSION_NODE "HAWSER_1.0"

/* A direct call would make the dynamic linker refuse to start this program on another library. */
#define OPTIONAL(function) ((typeof(&(function)))dlsym(RTLD_DEFAULT, #function))

static char complaint[512];

static const char *canonical(const char *path)
{
	char *resolved = realpath(path, NULL);
	const char *kept = text("%s", resolved ?: path);

	free(resolved);
	return kept;
}

const char *library_path(void)
{
	Dl_info found;

	return dladdr(dlsym(RTLD_DEFAULT, "rdma_create_id"), &found) ? canonical(found.dli_fname)
								     : SONAME;
}

const char *library_version(void)
{
	typeof(&hawser_version) call = OPTIONAL(hawser_version);

	return call ? call() : NULL;
}

bool library_capabilities(struct hawser_capabilities *capabilities)
{
	typeof(&hawser_get_capabilities) call = OPTIONAL(hawser_get_capabilities);

	capabilities->size = sizeof(*capabilities);
	errno = ENOSYS;
	return call && call(capabilities) == 0;
}

const char *library_device_problem(const char *name)
{
	typeof(&hawser_device_problem) call = OPTIONAL(hawser_device_problem);
	char reason[256];

	return call && call(name, reason, sizeof(reason)) > 0 ? text("%s", reason) : NULL;
}

static void note(UNUSED void *context, UNUSED enum hawser_log_level level, const char *message)
{
	/* The number of an id means nothing to someone who never saw it. */
	const char *colon = strncmp(message, "id ", 3) == 0 ? strstr(message, ": ") : NULL;

	snprintf(complaint, sizeof(complaint), "%s", colon ? colon + 2 : message);
}

void library_listen(void)
{
	typeof(&hawser_set_log_callback) call = OPTIONAL(hawser_set_log_callback);

	complaint[0] = '\0';
	/* A user who has asked for the log is to get it. */
	if (call && setting_number(SETTING_LOG) == 0)
		call(note, NULL, HAWSER_LOG_ERROR);
}

const char *library_complaint(void)
{
	return text("%s", complaint[0] ? complaint : strerror(errno));
}

/* Has the dynamic linker list what it would load for the shell, if that needed librdmacm too. */
static pid_t start_listing(int output)
{
	const char *search = getenv("LD_LIBRARY_PATH");
	char *const words[] = { "/bin/sh", "-c", ":", NULL };
	char *const environment[] = {
		"LD_TRACE_LOADED_OBJECTS=1",
		text("LD_PRELOAD=%s " SONAME, getenv("LD_PRELOAD") ?: ""),
		search ? text("LD_LIBRARY_PATH=%s", search) : NULL,
		NULL,
	};
	posix_spawn_file_actions_t actions;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);

	int error = posix_spawn(&child, words[0], &actions, NULL, words, environment);

	posix_spawn_file_actions_destroy(&actions);
	return error ? -1 : child;
}

/* A line is "\tNAME => PATH (ADDRESS)", or "\tPATH (ADDRESS)" for what was preloaded by path. */
static const char *path_in(char *line)
{
	char *arrow = strstr(line, " => ");
	char *path = arrow ? arrow + strlen(" => ") : line + strspn(line, "\t");
	char *address = strrchr(path, '(');

	if (!address || address == path)
		return NULL;
	address[-1] = '\0';
	return strncmp(basename(path), "librdmacm.so", strlen("librdmacm.so")) == 0
		       ? canonical(path)
		       : NULL;
}

const char *library_for_others(void)
{
	FILE *listing = fdopen(memfd_create("listing", MFD_CLOEXEC), "r");
	const char *found = NULL;
	char *line = NULL;
	size_t size = 0;

	if (!listing)
		return NULL;

	pid_t child = start_listing(fileno(listing));

	if (child > 0)
		waitpid(child, NULL, 0);
	rewind(listing);
	while (!found && getline(&line, &size, listing) > 0)
		found = path_in(line);
	free(line);
	fclose(listing);
	return found;
}

/* It is read, not loaded: it may be anything. */
bool library_is_hawser(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct stat status;

	if (fd < 0)
		return false;

	size_t size = fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
	void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);

	close(fd);
	if (bytes == MAP_FAILED)
		return false;

	bool found = memmem(bytes, size, VERSION_NODE, sizeof(VERSION_NODE));

	munmap(bytes, size);
	return found;
}
