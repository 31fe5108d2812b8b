# Shared by the scripts that install. Sourced, not run.
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

need() {
  for tool in "$@"; do
    command -v "$tool" >/dev/null || die "$tool is needed and is not on PATH"
  done
}

# Goes to the folder that the steps fill, and waits until no other script is filling it.
install_in() {
  mkdir -p "$1"/{tmp,done}
  cd "$1"
  exec 9>setup.lock
  flock 9
  export TMPDIR=$1/tmp
}

# step DIR PINS COMMAND...: rebuilds DIR unless it was already built from the same PINS.
# It removes the file `ready`, without which the peers' scripts refuse to run.
step() {
  local dir=$1 pins=$2
  shift 2
  [ -d "$dir" ] && [ "$(cat "done/$dir" 2>/dev/null)" = "$pins" ] && return
  echo "setup: $dir" >&2
  rm -rf ready "done/$dir" "$dir"
  "$@" "$dir" "$pins"
  echo "$pins" >"done/$dir"
}

from_conda() {
  command -v micromamba >/dev/null ||
    die "micromamba is needed to install $2 from conda-forge and is not on PATH: install it, then run setup again"
  MAMBA_ROOT_PREFIX=$PEERS_HOME/mamba micromamba create -q -y -p "$PWD/$1" -c conda-forge $2
}
