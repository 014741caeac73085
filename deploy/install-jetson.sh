#!/usr/bin/env bash
# Installs fedsense on a Jetson, and keeps the torch and torchvision that were built for its GPU.
set -euo pipefail

usage() {
  cat <<'END'
usage: deploy/install-jetson.sh [OPTIONS]
  --venv DIRECTORY     the environment, made if it is missing (default: .venv in the checkout)
  --python PYTHON      the Python to make it with (default: python3)
  --torch-index URL    where to get torch and torchvision if the environment has neither
  --release-file FILE  the board's release, for containers (default: /etc/nv_tegra_release)
END
}

stop() { # STATUS REASON...
  echo "error: ${*:2}" >&2
  exit "$1"
}

check_release() {
  local l4t
  [[ -f $release_file ]] || stop 2 "$release_file is missing, so this is no Jetson. Elsewhere, use: make install"
  l4t=$(sed -n '1s/^# R\([0-9][0-9]*\) (release).*/\1/p' "$release_file")
  [[ -n $l4t ]] || stop 2 "$release_file names no Jetson Linux release."
  ((l4t >= 38)) || stop 2 "Jetson Linux $l4t is JetPack 6 or older, whose CUDA torch is built for Python 3.10 or" \
    "older, and fedsense needs 3.12. Flash JetPack 7: see docs/jetson.md."
  ((l4t <= 39)) || echo "warning: Jetson Linux $l4t is newer than this script, which knows 38 and 39." >&2
}

check_python() { # PYTHON
  command -v "$1" >/dev/null || stop 2 "there is no $1."
  "$1" -c 'import sys; sys.exit(not (3, 12) <= sys.version_info < (3, 15))' ||
    stop 2 "$1 is $("$1" --version 2>&1), and fedsense needs 3.12 to 3.14. JetPack 7's python3 is 3.12."
}

# A line for each of torch and torchvision that PYTHON has: its pin, its directory, and a digest of its list of file
# hashes, since two builds can have the same version.
builds() { # PYTHON
  "$1" - <<'END'
import hashlib
from importlib import metadata

for name in ("torch", "torchvision"):
    try:
        package = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        continue
    digest = hashlib.sha256((package.read_text("RECORD") or "").encode()).hexdigest()[:12]
    print(f"{name}=={package.version} {package.locate_file(name)} {digest}")
END
}

make_environment() {
  local options=()
  # The system's packages are let in only for the sake of its torch: many were built for an older NumPy.
  if [[ -n $(builds "$python") ]]; then
    "$python" -c 'import sys; sys.exit(sys.prefix != sys.base_prefix)' ||
      stop 2 "$python has torch in a virtual environment, which a new one cannot see. Name that one with --venv."
    options=(--system-site-packages)
  fi
  "$python" -m venv "${options[@]}" "$venv" || stop 1 "could not make $venv. Try: sudo apt install python3-venv"
}

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$checkout/.venv python=python3 torch_index='' release_file=/etc/nv_tegra_release
while (($#)); do
  case $1 in
    --venv) venv=${2-} ;;
    --python) python=${2-} ;;
    --torch-index) torch_index=${2-} ;;
    --release-file) release_file=${2-} ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && stop 2 "there is no option $1." ;;
  esac
  [[ -n ${2-} ]] || stop 2 "$1 needs a value."
  shift 2
done

check_release
if [[ ! -x $venv/bin/python ]]; then
  check_python "$python"
  make_environment
fi
python=$venv/bin/python
check_python "$python"
"$python" -m pip --version >/dev/null ||
  stop 1 "$venv has no pip. After sudo apt install python3-venv, run: $python -m ensurepip, or remove the directory."

if [[ -z $(builds "$python") ]]; then
  [[ -n $torch_index ]] || stop 2 "$venv has no torch, and pip's default may not run on this GPU." \
    "Name an index with --torch-index: docs/jetson.md lists them."
  "$python" -m pip install --index-url "$torch_index" torch torchvision ||
    stop 1 "could not install torch and torchvision from $torch_index."
fi
before=$(builds "$python")
(($(wc -l <<<"$before") == 2)) || stop 2 "$venv has only ${before%% *}. Install torch and torchvision from one source."
printf 'Keeping:\n%s\n' "$before"

# With these pins, pip fails rather than replace either.
pins=$(mktemp)
trap 'rm -f "$pins"' EXIT
cut -d ' ' -f 1 <<<"$before" >"$pins"
"$python" -m pip install --constraint "$pins" "$checkout" ||
  stop 1 "pip failed. If it names a conflict with torch or torchvision, they are too old or no pair: see docs/jetson.md."

after=$(builds "$python")
[[ $after == "$before" ]] ||
  stop 1 "torch or torchvision was replaced. Uninstall these, and install the board's again:"$'\n'"$after"
echo "torch and torchvision are unchanged."
"$venv/bin/fedsense" doctor
