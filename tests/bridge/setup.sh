#!/bin/sh
# Installs the real claude and codex programs, at the versions that the back ends are tested with.
set -eu
packages="@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3"
folder=.tools/agents
[ "$(cat "$folder/installed" 2>/dev/null)" = "$packages" ] && exit 0
mkdir -p "$folder"
# shellcheck disable=SC2086
npm install --prefix "$folder" --no-audit --no-fund --save-exact $packages
echo "$packages" >"$folder/installed"
