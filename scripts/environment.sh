# Sourced by the other scripts. Sets $root and $python, and builds .venv if nothing else will do.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
activated=${VIRTUAL_ENV:-${CONDA_PREFIX:-}}

# An activated environment is used once litmlp is installed in it, and is never changed.
if [[ -n $activated && -x $activated/bin/litmlp && ! $activated -ef $root/.venv ]]; then
  python=$activated/bin/python
else
  python=$root/.venv/bin/python
  if [[ ! -x $python ]] || ! cmp -s "$root/requirements.txt" "$root/.venv/built-from.txt"; then
    [[ -z $activated ]] || echo "To use $activated instead, run: pip install -e '$root[dev]'" >&2
    python3 "$root/scripts/setup"
  fi
fi
# This checkout's code runs, whichever copy the environment was installed from.
export PYTHONPATH=$root/src${PYTHONPATH:+:$PYTHONPATH}
