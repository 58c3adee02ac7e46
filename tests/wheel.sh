#!/usr/bin/env bash
# Builds the wheel, installs it with only its own dependencies, and runs it away from the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export XDG_STATE_HOME="$work/state"

"$checkout/.venv/bin/python" -m build --quiet --outdir dist "$checkout"
"${PYTHON:-python3}" -m venv env
env/bin/pip install --quiet --constraint "$checkout/constraints.txt" dist/*.whl

# The wheel holds every module and data file of the checkout, and nothing else.
files() { (cd "$1" && find -L . -type f -not -path '*/__pycache__/*' | sort); }
diff <(files "$checkout/hotpate") <(files env/lib/python*/site-packages/hotpate)

env/bin/hotpate demo --model "$checkout/tests/fixtures/0f3ad62/model" --out run > /dev/null
env/bin/hotpate verify run
env/bin/hotpate curves --task planet-z --teachers 200 --draws 20 --epsilons 1 --quiet --out curves
