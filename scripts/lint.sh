#!/usr/bin/env bash
# lint.sh BUILD VENV CACHE [--fix]: every warning is an error.
set -euo pipefail
build=$1 python=$2/bin cache=$3

mapfile -t files < <(find bench client kernels proto scripts server tests -name '*.cc' -o -name '*.h')
if [[ ${4:-} == --fix ]]; then
  clang-format -i "${files[@]}"
  "$python/ruff" format
fi
clang-format --dry-run --Werror "${files[@]}"
"$python/ruff" format --check
"$python/ruff" check
"$python/mypy"
"$python/python" scripts/tidy.py "$build" "$cache/tidy"
