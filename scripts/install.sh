# Sourced by ./dev: installs what is missing, and does nothing when all is there.

BUILD_PACKAGES=(
  ccache cmake g++ ninja-build pkg-config
  libabsl-dev libcli11-dev libdnnl-dev libfmt-dev libgmock-dev libgrpc++-dev libgtest-dev
  libhwy-dev libxxhash-dev
  libopenblas-dev libprotobuf-dev libsleef-dev libspdlog-dev libssl-dev libtbb-dev libzip-dev
  nlohmann-json3-dev openssl prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc
)
# Debian 12's default Boost is 1.74, and the build asks for 1.81.
if grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; then
  BUILD_PACKAGES+=(libboost1.81-dev libboost-context1.81-dev)
else
  BUILD_PACKAGES+=(libboost-dev libboost-context-dev)
fi

# Mostly for the example clients. Unless it is named, apt takes version 1.3 of Go's protobuf,
# which is too old for the generated code.
TEST_PACKAGES=(
  git golang-github-golang-protobuf-1-5-dev golang-go golang-google-grpc-dev protoc-gen-go
  protoc-gen-go-grpc ruby ruby-grpc
)

# Those that the tests of REST, of deploy/ and of the .deb run.
TEST_PACKAGES+=(curl docker-compose dpkg-dev file haproxy)

# The last two have the headers for scripts/tidy_plugin.cc. The linter's own test needs these too.
LINT_PACKAGES=(clang-format clang-tidy libclang-dev llvm-dev)

CONDA=$(command -v micromamba mamba conda | head -n 1) || true

# Makes environment.yml's environment if it is not there or has changed, and enters it.
enter_conda() {
  local folder=$PWD/build/conda-env
  if ! cmp -s environment.yml "$folder/environment.yml"; then
    if [[ -z $CONDA ]]; then
      echo "Without apt, or with TENSORD_CONDA=1, this needs micromamba, mamba or conda" >&2
      exit 1
    fi
    echo "Installing environment.yml into $folder" >&2
    rm -rf "$folder" build/conda build/conda-venv
    "$CONDA" env create --yes --quiet --prefix "$folder" --file environment.yml >&2
    cp environment.yml "$folder"
  fi
  export CONDA_PREFIX=$folder PATH=$folder/bin:$PATH
}

# Debian has no helm. Where it cannot be had, the chart's tests are skipped.
install_helm() {
  PATH=$PATH:$PWD/build/helm/bin
  if command -v helm >/dev/null || [[ -z $CONDA ]]; then return; fi
  echo "Installing helm into build/helm" >&2
  "$CONDA" create --yes --quiet --prefix "$PWD/build/helm" --channel conda-forge kubernetes-helm >&2
}

install_packages() {
  [[ ${TENSORD_CONDA:-0} == 0 ]] && command -v apt-get >/dev/null || return 0
  local package missing=() as_root=()
  for package in "$@"; do
    dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}" >&2
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# install_python FOLDER REQUIREMENTS
install_python() {
  cmp -s "$2" "$1/requirements.txt" && return
  install_packages ca-certificates python3-venv
  echo "Installing $2 into $1" >&2
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --no-compile --requirement "$2"
  cp "$2" "$1/requirements.txt"
}
