"""How many processor cores there are to use. This is apart from `device`, because code without torch asks too."""

import os


def usable_cores() -> int:
    """The cores that this process may run on. Python 3.12 has no `os.process_cpu_count`."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
