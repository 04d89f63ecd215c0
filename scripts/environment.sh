# Sourced from the project's root. Installs environment.yml unless it is there already, and puts it first on
# PATH. It lives in .env, or where GRAPHWELD_ENV says.
# shellcheck shell=bash

GRAPHWELD_ENV=$(realpath -m "${GRAPHWELD_ENV:-.env}")

# The copy of the list is made last, so an install that was cut short is done again.
if ! cmp -s environment.yml "$GRAPHWELD_ENV/environment.yml"; then
  echo "Installing the toolchain in $GRAPHWELD_ENV" >&2
  mapfile -t packages < <(sed -n '/^dependencies:/,$ s/^  - \([^ ]*\).*/\1/p' environment.yml)
  if [ "$(uname -m)" = aarch64 ]; then packages=("${packages[@]/linux-64/linux-aarch64}"); fi
  installer=$(type -P micromamba mamba conda | head -n 1) || true
  if [ -n "$installer" ]; then
    if [ -d "$GRAPHWELD_ENV/conda-meta" ]; then action=install; else action=create; fi
    "$installer" "$action" --yes --quiet --prefix "$GRAPHWELD_ENV" --override-channels --channel conda-forge \
      "${packages[@]}"
  else
    rattler=$(mktemp -d)
    python3 -m pip install --quiet --target "$rattler" py-rattler
    PYTHONPATH=$rattler python3 scripts/install_environment.py "$GRAPHWELD_ENV" "${packages[@]}"
    rm -r "$rattler"
  fi
  cp environment.yml "$GRAPHWELD_ENV/"
fi

export GRAPHWELD_ENV PATH="$GRAPHWELD_ENV/bin:$PATH" CMAKE_PREFIX_PATH="$GRAPHWELD_ENV"
CC=$(uname -m)-conda-linux-gnu-gcc
CXX=$(uname -m)-conda-linux-gnu-g++
export CC CXX LDFLAGS="-Wl,-rpath,$GRAPHWELD_ENV/lib -Wl,-rpath-link,$GRAPHWELD_ENV/lib"
