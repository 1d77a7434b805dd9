"""Train with the defaults on real data, as a user would, and score with the independent referee.

    python -m benchmarks.accuracy ssdd|hit-uav --minutes M [--keep FOLDER] [other flags of odtk train]

ODTK_DATA names the folder of real data; tools/referee.py lies beside it. Training never sees the scored images.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from shutil import which

from benchmarks.timing import print_table

DATA = Path(os.environ.get("ODTK_DATA", "../shared/data"))
ODTK = [sys.executable, "-m", "odtk"]
ROWS = {  # the label file, and the class to score if not all
    "ssdd": [("test", None), ("test_inshore", None)],
    "hit-uav": [("val", name) for name in ("Car", "Person", "Bicycle")],
}


def referee(truth: Path, found: Path, category: str | None = None) -> dict[str, float]:
    command = [sys.executable, DATA.parent / "tools" / "referee.py", truth, found]
    return json.loads(subprocess.check_output(command + (["--category", category] if category else [])))


def train(command: list[str | Path]) -> str:
    """Run the command, and describe what it took."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"]
    watcher = subprocess.Popen(query, stdout=subprocess.PIPE) if which("nvidia-smi") else None
    started = time.monotonic()
    try:
        subprocess.run(command, check=True)
    finally:
        if watcher:
            watcher.terminate()
    seconds, memory = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    taken = f"{seconds:.0f} s, at most {memory / 2**20:.2f} GB in one process"
    busy = [int(line) for line in watcher.communicate()[0].split() if line.isdigit()] if watcher else []
    if working := [index for index, share in enumerate(busy) if share > 50]:
        steady = statistics.mean(busy[working[0] : working[-1] + 1])
        taken += f"; the GPU was {steady:.0f}% busy from the first step on, {statistics.mean(busy):.0f}% overall"
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=ROWS)
    parser.add_argument("--keep", type=Path, help="a folder for the model and its detections")
    given, flags = parser.parse_known_args()
    data, rows = DATA / given.name, []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(given.keep or scratch)
        model, images = folder / f"{given.name}.pth", ["--images", data / "images"]
        print(train([*ODTK, "train", model, *images, "--annotations", data / "train.json", *flags]), flush=True)
        for split in dict(ROWS[given.name]):
            files = ["--annotations", data / f"{split}.json", "--output", folder / f"{split}.json"]
            subprocess.run([*ODTK, "infer", model, *images, *files], check=True, stdout=subprocess.DEVNULL)
        for split, category in ROWS[given.name]:
            figures = referee(data / f"{split}.json", folder / f"{split}.json", category)
            rows.append([given.name, split, category or "all", figures["AP50"], figures["AP"], figures["AP75"]])
    print_table(["Data", "Split", "Class", "AP50", "AP", "AP75"], rows)


if __name__ == "__main__":
    main()
