#!/usr/bin/env bash
# copy_libraries.sh --needed PROGRAM...: lists what they load, except the C library.
# copy_libraries.sh ROOT LIBRARY...: copies those into ROOT/lib, and their licences into ROOT/licenses.
set -euo pipefail

if [[ $1 == --needed ]]; then
  ldd "${@:2}" | awk '$2 == "=>" { print $3 }' | sort -u |
    grep -vE '/lib(c|m|mvec|dl|rt|pthread|resolv)\.so'
  exit
fi

# Prints the package's name and the file or folder of its licence.
conda_licence() {
  local record
  record=$(grep -lF "lib/$1\"" "$CONDA_PREFIX"/conda-meta/*.json | head -n 1)
  echo "$(basename "$record" .json)" \
    "$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$record")/info/licenses"
}

debian_licence() {
  local package
  package=$(dpkg-query -S "*/$1" | head -n 1 | cut -d: -f1)
  echo "$package" "/usr/share/doc/$package/copyright"
}

root=$1
mkdir -p "$root"/{lib,licenses}
for library in "${@:2}"; do
  cp -L "$library" "$root/lib"
  origin=debian
  [[ -n ${CONDA_PREFIX:-} && $library == "$CONDA_PREFIX"/* ]] && origin=conda
  read -r package licence < <("${origin}_licence" "$(basename "$library")")
  if [[ -e $licence ]]; then cp -rLT "$licence" "$root/licenses/$package"; fi
done
