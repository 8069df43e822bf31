// SPDX-License-Identifier: BSD-2-Clause
#include "harness.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#undef _tcase_add_test

/* Seconds. Check's own four are too few for an emulated processor on a busy machine. */
#define CASE_TIME_LIMIT "60"

static const char *selection;

void test_add_if_selected(TCase *group, const TTest *test, int signal, int exit_status, int start,
			  int end)
{
	if (!selection || fnmatch(selection, test->name, 0) == 0)
		_tcase_add_test(group, test, signal, exit_status, start, end);
}

int main(int argc, char **argv)
{
	if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
		fprintf(stderr, "Usage: %s [CASE]\nCASE is a test's name or a pattern.\n", argv[0]);
		return 2;
	}
	selection = argc == 2 ? argv[1] : getenv("TEST_CASE");
	setenv("CK_DEFAULT_TIMEOUT", CASE_TIME_LIMIT, 0);

	SRunner *runner = srunner_create(test_suite());

	srunner_set_tap(runner, "-");
	srunner_run_all(runner, CK_SILENT);

	int failed = srunner_ntests_failed(runner);

	srunner_free(runner);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
