// SPDX-License-Identifier: BSD-2-Clause
#include "rsocket/fdtable.h"

#include <sched.h>

#include "util/error.h"

/* Pages are added as needed, and never moved or freed. */
#define PAGE_SLOTS 4096
#define PAGES 4096

/* A slot holds a pointer. Its low bit is a lock, held just long enough to count a reference. */
typedef _Atomic uintptr_t slot_t;
#define SLOT_BUSY ((uintptr_t)1)

static _Atomic(slot_t *) pages[PAGES];

static slot_t *find_slot(int fd)
{
	if (fd < 0 || fd >= PAGES * PAGE_SLOTS)
		return NULL;

	slot_t *page = atomic_load_explicit(&pages[fd / PAGE_SLOTS], memory_order_acquire);

	return page ? &page[fd % PAGE_SLOTS] : NULL;
}

static struct file *file_of(uintptr_t value)
{
	return (struct file *)(value & ~SLOT_BUSY); // NOLINT(performance-no-int-to-ptr)
}

/* Leaves the slot locked, unless it is empty. */
static struct file *lock_slot(slot_t *slot)
{
	uintptr_t value = slot ? atomic_load_explicit(slot, memory_order_relaxed) : 0;

	while (value) {
		if (value & SLOT_BUSY) {
			sched_yield();
			value = atomic_load_explicit(slot, memory_order_relaxed);
		} else if (atomic_compare_exchange_weak(slot, &value, value | SLOT_BUSY)) {
			break;
		}
	}
	return file_of(value);
}

bool fdtable_has(int fd)
{
	slot_t *slot = find_slot(fd);

	return slot && atomic_load_explicit(slot, memory_order_relaxed);
}

struct file *fdtable_get(int fd)
{
	slot_t *slot = find_slot(fd);
	struct file *file = lock_slot(slot);

	if (file) {
		atomic_fetch_add_explicit(&file->references, 1, memory_order_relaxed);
		atomic_store_explicit(slot, (uintptr_t)file, memory_order_release);
	}
	return file;
}

struct file *fdtable_remove(int fd)
{
	slot_t *slot = find_slot(fd);
	struct file *file = lock_slot(slot);

	if (file)
		atomic_store_explicit(slot, 0, memory_order_release);
	return file;
}

int fdtable_install(int fd, struct file *file)
{
	if (fd >= PAGES * PAGE_SLOTS)
		return fail(EMFILE, "descriptor %d is beyond the limit of %d", fd,
			    PAGES * PAGE_SLOTS);
	if (!find_slot(fd)) {
		slot_t *page = calloc(PAGE_SLOTS, sizeof(*page));
		slot_t *none = NULL;

		if (!page)
			return fail(ENOMEM, "cannot grow the descriptor table");
		if (!atomic_compare_exchange_strong(&pages[fd / PAGE_SLOTS], &none, page))
			free(page);
	}

	/* The kernel has handed the number out again, so the last owner was closed behind our back.
	 */
	struct file *stale = fdtable_remove(fd);

	if (stale)
		file_put(stale);
	atomic_store_explicit(find_slot(fd), (uintptr_t)file, memory_order_release);
	return 0;
}

static uint32_t inherited_poll(struct file *file UNUSED)
{
	return POLLERR | POLLHUP;
}

static int inherited_arm(struct file *file UNUSED)
{
	return -1;
}

void fdtable_forked(void)
{
	static const struct file_ops inherited_ops = {
		.kind = FILE_INHERITED,
		.poll = inherited_poll,
		.arm = inherited_arm,
	};
	/* It keeps its first reference, so it is never closed. */
	static struct file inherited;

	file_init(&inherited, &inherited_ops);
	for (size_t page = 0; page < PAGES; page++) {
		for (size_t i = 0; pages[page] && i < PAGE_SLOTS; i++) {
			struct file *file = file_of(pages[page][i]);

			if (!file)
				continue;
			if (file->ops->forked)
				file->ops->forked(file);
			inherited.references++;
			pages[page][i] = (uintptr_t)&inherited;
		}
	}
}
