#!/usr/bin/env bash
# bundle.sh BUILD ARCHIVE: packs the programs, the tests and the libraries that they load.
set -euo pipefail
build=$1 archive=$2

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/tensord-bundle
mkdir -p "$root"/{bench,tests/python}
cp -r "$build/bin" "$build/share" LICENSE "$root"
cp -r bench/*.py client/python/tensord "$root/bench"
cp -r tests/python/*.py tests/python/op_rows "$root/tests/python"
cp scripts/check_bundle.py "$root/check"
strip "$root"/bin/*

# CUDA's libraries are not among these: they are loaded only at run time.
mapfile -t libraries < <(scripts/copy_libraries.sh --needed "$root"/bin/*)
scripts/copy_libraries.sh "$root" "${libraries[@]}"

tar -C "$stage" -cJf "$archive" tensord-bundle
bytes=$(stat -c %s "$archive")
echo "$archive: $((bytes >> 20)) MiB. Unpack it on the GPU host and run tensord-bundle/check"
((bytes < 60 << 20))
