# shellcheck shell=bash

# tally_cases STATUS: reads the TAP of a test that exited with STATUS, and sets $passed, $failed and
# $skipped. A test that ended badly without naming a failed case counts as one more that failed.
tally_cases() {
	local line plan=-1

	passed=0 failed=0 skipped=0
	while IFS= read -r line; do
		case $line in
		"ok "[0-9]*"# SKIP"*) ((++skipped)) ;;
		"ok "[0-9]*) ((++passed)) ;;
		"not ok "[0-9]*) ((++failed)) ;;
		1..[0-9]*) plan=${line#1..} ;;
		esac
	done
	((failed > 0)) || [[ $1 == 0 && ${plan%% *} == "$((passed + skipped))" ]] || failed=1
}
