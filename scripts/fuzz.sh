#!/usr/bin/env bash
# fuzz.sh BUILD TARGET [FLAG...]: runs libFuzzer for ten minutes, from the committed corpus. New
# inputs, and any that fail, go to BUILD/corpus.
set -euo pipefail
found=$1/corpus/$2
mkdir -p "$found"
"$1/fuzz/fuzz_$2" "$found" "tests/fuzz/corpus/$2" -artifact_prefix="$found-" \
  -max_total_time=600 -timeout=20 -print_final_stats=1 "${@:3}"
