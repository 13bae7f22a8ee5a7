# Makes an environment match environment/*.txt, for tools/setup/build and tools/fuzz. It uses their variables.
# shellcheck shell=bash disable=SC2154

micromamba_version=2.9.0-0
micromamba_sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
micromamba_releases=https://github.com/mamba-org/micromamba-releases/releases/download

# Exists while .env is being changed. Found at the start, it means that .env cannot be trusted.
unfinished=$cache/environment.unfinished

# pins LIST...: the lines of environment/LIST.txt, less comments.
pins() { (cd "$root/environment" && grep -hEv '^\s*(#|$)' "${@/%/.txt}" | tr -d '\r'); }

# is_installed PIN...: conda keeps a record named NAME-VERSION-BUILD.json for each package.
is_installed() (
  cd "$env/conda-meta" 2>/dev/null || return
  for pin; do
    [[ $pin == *=*=* ]] || pin+='=*'
    compgen -G "${pin//=/-}.json" >/dev/null || return
  done
)

download_micromamba() {
  local file=$1 url=${TANDEM_MICROMAMBA_URL:-$micromamba_releases/$micromamba_version/micromamba-linux-64}
  local fetch=(wget --no-verbose --tries 3 -O)
  command -v curl >/dev/null && fetch=(curl --fail --silent --show-error --location --retry 2 -o)
  say "Downloading micromamba $micromamba_version"
  "${fetch[@]}" "$file.part" "$url" >>"$log" 2>&1 ||
    fail_with_log "Could not download $url with curl or wget. Put micromamba, mamba or conda on PATH instead."
  [[ $(sha256sum <"$file.part") == "$micromamba_sha256 "* ]] ||
    fail "$url does not have the SHA-256 $micromamba_sha256. Put micromamba, mamba or conda on PATH instead."
  chmod +x "$file.part"
  mv "$file.part" "$file"
}

# Sets `installer`. Shells often know these programs only as functions, and export where they are.
find_installer() {
  for installer in micromamba "${MAMBA_EXE-}" mamba conda "${CONDA_EXE-}"; do
    command -v "$installer" >/dev/null && return
  done
  installer=$cache/micromamba-$micromamba_version
  [[ -x $installer ]] || download_micromamba "$installer"
  export MAMBA_ROOT_PREFIX=$cache/mamba
}

# change_environment COMMAND...: an installer that fails undoes its work, but one that is killed cannot.
change_environment() {
  local status=0
  touch "$unfinished"
  "$@" >>"$log" 2>&1 || status=$?
  if ((status <= 128)) && [[ -f $env/conda-meta/history ]]; then
    rm "$unfinished"
  fi
  ((status == 0)) || fail_with_log "Installing packages failed. This step needs the network."
}

# add_python VERSION: installs that Python by itself, in .cache/python-VERSION.
add_python() {
  local installer folder=$cache/python-$1
  holds "$folder/location" "$folder" && return
  rm -rf "$folder"
  find_installer
  "$installer" create --yes --prefix "$folder" --override-channels --channel conda-forge "python=$1" >>"$log" 2>&1 ||
    fail_with_log "Installing Python $1 failed. This step needs the network."
  echo "$folder" >"$folder/location"
}

# make_environment LIST...
make_environment() {
  local packages installer verb=install wheels
  # Packages have the environment's path written into them, so one that was moved starts again too.
  if [[ -e $unfinished ]] || { [[ -f $env/location ]] && ! holds "$env/location" "$(readlink -f "$env")"; }; then
    [[ ! -e $env ]] || say "The environment was moved, or its set-up did not finish. Starting it again"
    touch "$unfinished"
    rm -rf "$env" "$build"
    rm "$unfinished"
  fi

  mapfile -t packages < <(pins "$@")
  if ! is_installed "${packages[@]}"; then
    [[ -e $env ]] || verb=create
    [[ ! -e $env || -d $env/conda-meta ]] || fail "$env is where the pinned environment goes. Move what is there aside."
    find_installer
    say "Installing the pinned packages ($*) in $env. This takes a few minutes, once"
    rm -f "$env/wheels"
    change_environment "$installer" $verb --yes --prefix "$env" --override-channels --channel conda-forge \
      "${packages[@]}"
  fi
  [[ -f $env/location ]] || readlink -f "$env" >"$env/location"

  wheels=$(pins wheels)
  if ! holds "$env/wheels" "$wheels"; then
    change_environment "$env/bin/python" -I -m pip install --no-user --no-deps --no-compile --only-binary :all: \
      --require-hashes --requirement "$root/environment/wheels.txt"
    echo "$wheels" >"$env/wheels"
  fi
}
