# The embedded backend needs only its image.

[[ $(paddock image ls) == *paddock-lab:latest* ]] || paddock image load "$image" >/dev/null
