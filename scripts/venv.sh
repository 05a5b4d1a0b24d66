# Sourced by the other scripts: enters the repository and its Python environment, and installs what that lacks.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/python ] || python3 -m venv .venv
source .venv/bin/activate
pip install --quiet --requirement requirements-dev.txt
