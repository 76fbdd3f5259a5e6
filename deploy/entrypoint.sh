#!/bin/sh
# The container image's entry point.
set -eu

# A master key generated on the container's own file system would be deleted with the container,
# and the store could never be read again. So without a volume, name a directory that does not
# exist: the server then reports an error, but only if it has a credential to generate.
if [ "$(findmnt --noheadings --output TARGET --target "$HOOKS_SECRETS_DIR")" = / ]; then
    export HOOKS_SECRETS_DIR="$HOOKS_SECRETS_DIR/not-mounted"
fi
exec hooks "$@"
