# The embedded backend needs only its images.

[[ $(paddock image ls) == *paddock-lab:latest* ]] || paddock image load "$image" >/dev/null
if [ -n "${PADDOCK_LAB_FULL:-}" ]; then
	[[ $(paddock image ls) == *paddock-agent:latest* ]] || paddock image load "$agent_image" >/dev/null
fi
