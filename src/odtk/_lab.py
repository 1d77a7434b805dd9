"""Switches for ablations."""

import json
import os
from typing import Any

X: dict[str, Any] = json.loads(os.environ.get("ODTK_X", "{}"))
