# Sourced by .ci/run and lab/test. A stage that fails does not stop the later ones, so that one run shows all that is wrong.

stage_results=()
stage_failures=0

# stage NAME COMMAND... runs the command, unless STAGES is set to a regular expression that NAME does not match.
stage() {
	local name=$1 began=$SECONDS outcome=passed
	shift
	[[ $name =~ ${STAGES:-.} ]] || return 0
	echo "=== $name"
	if ! "$@"; then
		outcome=FAILED
		stage_failures=$((stage_failures + 1))
	fi
	stage_results+=("$(printf '%-20s %s in %d s' "$name" $outcome $((SECONDS - began)))")
	echo "=== ${stage_results[-1]}"
}

# finish_stages lists the stages, and fails if one failed or none ran.
finish_stages() {
	if [ ${#stage_results[@]} = 0 ]; then
		echo "no stage matches STAGES=${STAGES:-}" >&2
		return 1
	fi
	printf '%s\n' '' "${stage_results[@]}"
	[ $stage_failures = 0 ]
}
