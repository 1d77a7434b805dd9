"""Train with the defaults on real data, as a user would, and score with the independent referee.

    python -m benchmarks.accuracy [SET...] --minutes M [--split val] [--keep FOLDER] [other flags of odtk train]

A set is a folder with images/, train.json, val.json and, for most, test.json. It is looked for in ODTK_DATA, beside
which lies tools/referee.py, and in ODTK_SETS. Without names, every set is run. Training never sees the scored images.
Choose settings on val, and keep test for the result. With --keep, the same command resumes.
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
from collections import Counter
from pathlib import Path
from shutil import which

from benchmarks.timing import print_table

DATA = Path(os.environ.get("ODTK_DATA", "../percentd/data"))
ODTK = [sys.executable, "-m", "odtk"]
SET_FOLDERS = [DATA, Path(os.environ.get("ODTK_SETS", DATA))]


def find_sets() -> dict[str, Path]:
    folders = (labels.parent for parent in SET_FOLDERS for labels in sorted(parent.glob("*/train.json")))
    return {folder.name: folder for folder in folders if (folder / "val.json").exists()}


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
    if working := [index for index, percent in enumerate(busy) if percent > 50]:
        steady = statistics.mean(busy[working[0] : working[-1] + 1])
        taken += f"; the GPU was {steady:.0f}% busy from the first step on, {statistics.mean(busy):.0f}% overall"
    return taken


def evaluate(model: Path, data: Path, split: str, by_class: bool) -> list[list[object]]:
    """A row for the whole set, and then perhaps one for each class."""
    truth, found = data / f"{split}.json", model.with_suffix(f".{split}.json")
    files = ["--images", data / "images", "--annotations", truth, "--output", found]
    subprocess.run([*ODTK, "infer", model, *files], check=True, stdout=subprocess.DEVNULL)
    labels = json.loads(truth.read_bytes())
    counts = Counter(each["category_id"] for each in labels["annotations"] if not each.get("iscrowd"))
    classes = {each["name"]: counts[each["id"]] for each in labels["categories"] if counts[each["id"]]}
    rows: list[list[object]] = []
    for name, count in [(None, counts.total()), *(classes.items() if by_class and len(classes) > 1 else ())]:
        figures = referee(truth, found, name)
        rows.append([data.name, split, name or "all", count, figures["AP50"], figures["AP"], figures["AP75"]])
    return rows


def main() -> None:
    sets = find_sets()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=sets)
    parser.add_argument("--split", default="test", help="a set that lacks it is scored on val")
    parser.add_argument("--by-class", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder for the models and their detections")
    given, flags = parser.parse_known_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.names or sets:
            data, model = sets[name], Path(given.keep or scratch, f"{name}.pth")
            files = ["--images", data / "images", "--annotations", data / "train.json"]
            print(train([*ODTK, "train", model, *files, *flags]), flush=True)
            split = given.split if (data / f"{given.split}.json").exists() else "val"
            rows += evaluate(model, data, split, given.by_class)
    if len(whole_sets := [row[4:] for row in rows if row[2] == "all"]) > 1:
        rows.append(["Mean", "", "", "", *(round(statistics.mean(each), 4) for each in zip(*whole_sets, strict=True))])
    print_table(["Set", "Split", "Class", "Objects", "AP50", "AP", "AP75"], rows)


if __name__ == "__main__":
    main()
