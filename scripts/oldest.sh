#!/usr/bin/env bash
# Installs the lowest versions that pyproject.toml allows a producer into .venv/oldest, and the
# oldest Redis server beside them if micromamba is here. tests/integration/test_oldest.py uses both.
set -euo pipefail
cd "$(dirname "$0")/.."

wanted=$(cksum < pyproject.toml)
if [ "$(cat .venv/oldest/installed 2>/dev/null)" != "$wanted" ]; then
  rm -rf .venv/oldest
  .venv/bin/python -m venv .venv/oldest
  .venv/bin/python - > .venv/oldest/lowest.txt <<'EOF'
import pathlib, tomllib
for each in tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]["dependencies"]:
    print(each.replace(">=", "=="))
EOF
  .venv/oldest/bin/pip install --quiet --disable-pip-version-check --requirement .venv/oldest/lowest.txt
  echo "$wanted" > .venv/oldest/installed
fi
if [ ! -x .venv/oldest-redis/bin/redis-server ] && command -v micromamba >/dev/null; then
  micromamba create --yes --quiet --prefix "$PWD/.venv/oldest-redis" --channel conda-forge 'redis-server=6.2'
fi
