"""The loader that reads `col_cfg`."""

import json
from typing import Any

from tensql import _native


def load_yaml(text: str) -> Any:
    """Reads YAML without running or importing anything.

    Meerkat's `!!python/name:` and `!!python/module:` tags give the name as text, with old module names
    rewritten. A name outside `meerkat`, and any other tag that is not YAML's own, is an error.
    Keys are always text, and so are `.nan` and `.inf`.
    """
    return json.loads(_native.yaml_as_json(text))
