#!/usr/bin/env bash
# image.sh TARGET CLIENT: builds tensord:TARGET, starts its entry point, and runs a client against it.
# BASE and BUILDER name other images to build on.
set -euo pipefail
source scripts/install.sh
target=$1 client=$2 image=tensord:$1

scratch=$(mktemp -d)
server='' container=''
clean_up() {
  [[ -z $server ]] || kill "$server" 2>/dev/null || true
  wait
  [[ -z $container ]] || buildah rm "$container" >/dev/null
  rm -rf "$scratch"
}
trap clean_up EXIT

# make_base NAME MMDEBSTRAP-OPTION...: a Debian 12 without manuals, for which no registry is needed.
make_base() {
  buildah inspect --type image "$1" &>/dev/null && return
  mmdebstrap --quiet --variant=essential "${@:2}" \
    --dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' bookworm "$scratch/root.tar"
  local empty
  empty=$(buildah from scratch)
  buildah add --quiet "$empty" "$scratch/root.tar" / >/dev/null
  buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$empty"
  buildah commit --quiet --rm --format docker "$empty" "$1" >/dev/null
}

use_docker() {
  docker build -f deploy/Dockerfile --target "$target" -t "$image" \
    ${BASE:+--build-arg BASE} ${BUILDER:+--build-arg BUILDER} .
  start=(docker run --rm --read-only --cap-drop ALL --network host -v "$scratch:/secrets:ro" "$image")
  inside=(docker run --rm --network host --entrypoint= "$image")
}

use_buildah() {
  install_packages buildah mmdebstrap procps
  export BUILDAH_ISOLATION=chroot
  [[ -n ${BASE:-} ]] || make_base "${BASE:=localhost/tensord-base}"
  if [[ -z ${BUILDER:-} ]]; then
    micromamba=$(command -v micromamba) || { echo "This needs docker or micromamba" >&2 && exit 1; }
    # This machine's authorities too, for those who reach packages through a proxy.
    make_base "${BUILDER:=localhost/tensord-builder}" --include=ca-certificates \
      --customize-hook="copy-in $(realpath "$micromamba") /usr/local/bin" \
      --customize-hook='copy-in /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs'
  fi
  buildah bud --layers --format docker -f deploy/Dockerfile --target "$target" -t "$image" \
    --build-arg "BASE=$BASE" --build-arg "BUILDER=$BUILDER" .
  container=$(buildah from "$image")
  inside=(buildah run -v "$scratch:/secrets:ro" "$container")
  read -ra entry < <(buildah inspect --format '{{range .Docker.Config.Entrypoint}}{{.}} {{end}}' "$container" && echo)
  start=("${inside[@]}" "${entry[@]}")
}

if docker info &>/dev/null; then use_docker; else use_buildah; fi

export TENSORD_TOKEN
TENSORD_TOKEN=$(openssl rand -hex 16)
echo "check $TENSORD_TOKEN" >"$scratch/tokens"
chmod a+rX "$scratch" "$scratch/tokens"
coproc "${start[@]}" --tokens /secrets/tokens --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0
server=$COPROC_PID
read -r _ _ address <&"${COPROC[0]}"
read -r _ _ metrics <&"${COPROC[0]}"
"$client" "$address"
"${inside[@]}" tensorctl health --healthz "$metrics"
"${inside[@]}" sh -c 'echo "Unpacked: $(du -sx --block-size=MB / 2>/dev/null | cut -f1)"'
# Docker passes a signal on. buildah would kill its descendant, so that one is signalled.
process=$server
while [[ -n $container ]] && child=$(pgrep --oldest --parent "$process"); do process=$child; done
kill "$process"
wait "$server"
server=''
echo "$image works, and ends cleanly on SIGTERM"
