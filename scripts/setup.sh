#!/usr/bin/env bash
# Installs the programs that are missing and builds .venv. With nothing to do, it is silent.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() { echo "setup: $*" >&2; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }

# The pinned MLX and xgrammar have wheels for these Pythons alone, and not for one under Rosetta.
SUPPORTED="Python 3.11 to 3.14, built for this machine's processor and with the GIL"
has_wheels() {
  "$1" - "$(uname -m)" 2>/dev/null <<'EOF'
import platform, sys, sysconfig
is_usual = sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
sys.exit(not (is_usual and (3, 11) <= sys.version_info < (3, 15) and platform.machine() == sys.argv[1]))
EOF
}

find_python() {
  for name in "${PYTHON:-python3}" python3.13 python3.14 python3.12 python3.11; do
    if has_wheels "$name"; then
      echo "$name"
      return
    fi
  done
}

[ -z "${PYTHON:-}" ] || has_wheels "$PYTHON" || fail "PYTHON=$PYTHON will not do: mlxq needs $SUPPORTED"
missing=()
python=$(find_python)
if [ "$(uname)" = Darwin ]; then
  [ "$(uname -m)" = arm64 ] || fail "MLX needs a Mac with Apple silicon"
  has redis-server || missing+=(redis)
  [ -n "$python" ] || missing+=(python@3.13)
else
  has redis-server || missing+=(redis-server)
  has g++ || missing+=(g++) # MLX compiles its CPU kernels at run time.
  libraries=$(PATH="$PATH:/sbin" ldconfig -p)
  [[ $libraries == *libopenblas.so.0* ]] || missing+=(libopenblas0-pthread)
  # mlx-vlm brings the OpenCV that has a display, which OCR then uses too.
  [[ $libraries == *libGL.so.1* && $libraries == *libglib-2.0.so.0* ]] || missing+=(libgl1 libglib2.0-0)
  if [ -z "$python" ] || ! "$python" -c 'import ensurepip' 2>/dev/null; then
    missing+=(python3-venv)
  fi
fi

if [ ${#missing[@]} -gt 0 ]; then
  if [ "$(uname)" = Darwin ]; then
    has brew || fail "install Homebrew, or install these yourself: ${missing[*]}"
    echo "setup: installing with Homebrew: ${missing[*]}"
    brew install "${missing[@]}"
  else
    has apt-get || fail "there is no apt here; install your system's: ${missing[*]}"
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    echo "setup: installing with ${sudo:+sudo }apt-get: ${missing[*]}"
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
  fi
  python=$(find_python)
fi
[ -n "$python" ] || fail "mlxq needs $SUPPORTED; name one with PYTHON=..."

built_from() { "$1" -c 'import sys; print(sys.base_prefix, sys.version)'; }
if [ -e .venv/pyvenv.cfg ]; then
  if ! has_wheels .venv/bin/python ||
    { [ -n "${PYTHON:-}" ] && [ "$(built_from .venv/bin/python)" != "$(built_from "$python")" ]; }; then
    echo "setup: .venv was built with another Python, so it is built again with $python"
    rm -rf .venv
  fi
fi

wanted=$({ pwd; cat pyproject.toml constraints.txt; } | cksum)
if [ "$(cat .venv/installed 2>/dev/null)" != "$wanted" ]; then
  echo "setup: installing mlxq, its extras and the test tools into .venv"
  [ -x .venv/bin/pip ] || "$python" -m venv .venv
  if [ "$(uname)" = Linux ] && ! .venv/bin/pip show --quiet torch 2>/dev/null; then
    echo "setup: xgrammar needs torch, whose default Linux build can bring 3 GB of CUDA."
    echo "setup: to avoid that, install PyTorch's CPU build into .venv first."
  fi
  .venv/bin/pip install --quiet --constraint constraints.txt --editable '.[all,vision,dev]'
  echo "$wanted" > .venv/installed
fi
