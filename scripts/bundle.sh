#!/usr/bin/env bash
# bundle.sh BUILD ARCHIVE: packs the programs, the tests and the libraries that they load.
set -euo pipefail
build=$1 archive=$2

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/tensord-bundle
mkdir -p "$root"/{lib,bench,licenses,tests/python}
cp -r "$build/bin" "$build/share" LICENSE "$root"
cp -r bench/*.py client/python/tensord "$root/bench"
cp tests/python/*.py "$root/tests/python"
cp scripts/check_bundle.py "$root/check"
strip "$root"/bin/*

# The C library stays the host's, and CUDA's libraries are loaded only at run time.
ldd "$root"/bin/* | awk '$2 == "=>" { print $3 }' | sort -u |
  grep -vE '/lib(c|m|mvec|dl|rt|pthread|resolv)\.so' >"$stage/libraries"
while read -r library; do
  cp -L "$library" "$root/lib"
  if package=$(dpkg-query -S "*/$(basename "$library")" 2>/dev/null | head -n 1 | cut -d: -f1); then
    cp -L "/usr/share/doc/$package/copyright" "$root/licenses/$package" 2>/dev/null || true
  fi
done <"$stage/libraries"

tar -C "$stage" -cJf "$archive" tensord-bundle
bytes=$(stat -c %s "$archive")
echo "$archive: $((bytes >> 20)) MiB. Unpack it on the GPU host and run tensord-bundle/check"
((bytes < 60 << 20))
