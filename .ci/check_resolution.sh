#!/usr/bin/env bash
# Whether `uv run`, which both README commands start with, finds a wheel of everything on each system and Python.
set -euo pipefail
cd "$(dirname "$0")/.."

requirements=$(mktemp)
trap 'rm "$requirements"' EXIT
uv export --quiet --locked --no-emit-project --no-hashes >"$requirements"

for python in 3.11 3.12 3.13 3.14 3.15; do
  for platform in x86_64-manylinux_2_28 aarch64-manylinux_2_28 x86_64-apple-darwin aarch64-apple-darwin x86_64-pc-windows-msvc; do
    MACOSX_DEPLOYMENT_TARGET=13.0 uv pip install --quiet --dry-run --no-deps --only-binary :all: --target "$requirements.d" \
      --python-version "$python" --python-platform "$platform" -r "$requirements" ||
      { echo "The install fails for Python $python on $platform." >&2; failed=1; }
  done
done
rm -rf "$requirements.d"
exit "${failed:-0}"
