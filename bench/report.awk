# Reads rows.tsv, and then samples sorted by row, side and value. Prints a Markdown table, or JSON.
function summary(row, side,    key, middle) {
	key = row " " side
	middle = int((count[key] + 1) / 2)
	median = value[key, middle]
	if (json)
		return sprintf("{\"median\": %g, \"min\": %g, \"max\": %g, \"cpu_us\": %s}", median,
			value[key, 1], value[key, count[key]],
			cpu[key, middle] == "-" ? "null" : cpu[key, middle] + 0)
	return sprintf("%s (%s–%s) | %s", short(median), short(value[key, 1]),
		short(value[key, count[key]]), cpu[key, middle] == "-" ? "" : short(cpu[key, middle]))
}

function short(number) {
	return sprintf(number + 0 >= 100 ? "%.0f" : "%.3g", number)
}

NR == FNR {
	if (!/^#/)
		rows[++row_count] = $0
	next
}

{
	key = $1 " " $2
	value[key, ++count[key]] = $3
	cpu[key, count[key]] = $4
}

END {
	if (json)
		printf "{\"upstream\": \"%s\", \"rows\": [", upstream
	else
		printf "Upstream is librdmacm %s.\n\n%s\n%s\n", upstream,
			"| Work | Unit | Hawser | CPU µs | Against | Its figure | CPU µs | Result | Target | Met |",
			"|---|---|---|---|---|---|---|---|---|---|"
	for (i = 1; i <= row_count; i++) {
		split(rows[i], field, "\t")
		if (!count[field[1] " hawser"])
			continue
		other = field[2] == "-" ? "upstream" : field[2]
		theirs = summary(field[1], other)
		divisor = field[2] == "-" ? 1 : median
		ours = summary(field[1], "hawser")
		result = median / divisor
		bound = substr(field[3], 3) + 0
		met = field[3] ~ /^</ ? result <= bound : result >= bound
		if (json)
			printf "%s\n  {\"work\": \"%s\", \"unit\": \"%s\", \"hawser\": %s, \"against\": \"%s\", " \
				"\"other\": %s, \"result\": %g, \"target\": \"%s\", \"met\": %s}",
				printed++ ? "," : "", field[5], field[4], ours, other, theirs, result,
				field[3], met ? "true" : "false"
		else
			printf "| %s | %s | %s | %s | %s | %s%s | %s %s | %s |\n", field[5], field[4], ours,
				other, theirs, field[2] == "-" ? "" : "×", short(result),
				field[3] ~ /^</ ? "≤" : "≥", bound, met ? "yes" : "**no**"
	}
	if (json)
		print "\n]}"
}
