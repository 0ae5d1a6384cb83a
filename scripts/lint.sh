#!/usr/bin/env bash
# lint.sh BUILD VENV [--fix]: every warning is an error.
set -euo pipefail
build=$1 python=$2/bin

mapfile -t files < <(find bench client kernels proto server tests -name '*.cc' -o -name '*.h')
if [[ ${3:-} == --fix ]]; then
  clang-format -i "${files[@]}"
  "$python/ruff" format
fi
clang-format --dry-run --Werror "${files[@]}"
"$python/ruff" format --check
"$python/ruff" check
"$python/mypy"

# Those that this build compiles: without the toolkit, that leaves out CUDA's.
for file in "${files[@]}"; do
  if grep -qF "\"file\": \"$(pwd -P)/$file\"" "$build/compile_commands.json"; then echo "$file"; fi
done >"$build/tidy-files"
[[ -s $build/tidy-files ]]
xargs -a "$build/tidy-files" -n 1 -P "$(nproc)" clang-tidy -p "$build" --quiet 2>&1 |
  sed '/^[0-9]* warnings\? generated\.$/d'
echo "clang-tidy: $(wc -l <"$build/tidy-files") files are clean"
