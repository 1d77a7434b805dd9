"""Train YOLO26n-obb on SSDD by the clock, on every core, and score it as `benchmarks.accuracy` scores odtk.

    python -m benchmarks.peer_training --minutes M [--keep FOLDER]

It starts from random weights, with its defaults but for the image size. Start-up and validation are off its clock.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.accuracy import DATA, referee
from benchmarks.peer import peer, use_all_cores
from benchmarks.timing import print_table
from odtk.formats import read_labels, write_labels

SIZE = 416  # about SSDD's own; the default of 640 would only slow the peer
SSDD = (DATA / "ssdd").resolve()


def lay_out(folder: Path) -> Path:
    """Write the training and validation splits as the peer reads them, and return its data file."""
    for split in ("train", "val"):
        write_labels(read_labels(SSDD / f"{split}.json"), folder / split / "data.yaml")
        (folder / split / "images").mkdir()
        for image in json.loads((SSDD / f"{split}.json").read_bytes())["images"]:
            (folder / split / "images" / image["file_name"]).symlink_to(SSDD / "images" / image["file_name"])
    described = {"path": str(folder), "train": "train/images", "val": "val/images", "names": ["ship"]}
    (folder / "data.yaml").write_text(json.dumps(described))
    return folder / "data.yaml"


def detect(model: Any, split: str, output: Path) -> Path:
    truth, found = json.loads((SSDD / f"{split}.json").read_bytes()), []
    for image in truth["images"]:
        boxes = model.predict(SSDD / "images" / image["file_name"], imgsz=SIZE, conf=0.001)[0].obb
        for (x, y, w, h, theta), score in zip(boxes.xywhr.tolist(), boxes.conf.tolist(), strict=True):
            ids = {"image_id": image["id"], "category_id": truth["categories"][0]["id"]}
            found.append({**ids, "bbox": [x - w / 2, y - h / 2, w, h, theta], "score": score})
    output.write_text(json.dumps(found))
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--keep", type=Path, help="a new folder for the model and its detections")
    given, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder, model = Path(given.keep or scratch).resolve(), peer("yolo26n-obb.yaml")
        model.add_callback("on_train_start", lambda _: use_all_cores())
        quiet = {"val": False, "plots": False, "project": str(folder), "cache": "ram"}
        model.train(data=str(lay_out(folder)), time=given.minutes / 60, imgsz=SIZE, device="cpu", **quiet)
        for split in ("test", "test_inshore"):
            figures = referee(SSDD / f"{split}.json", detect(model, split, folder / f"{split}.json"))
            rows.append([split, figures["AP50"], figures["AP"], figures["AP75"]])
    print_table(["Split", "AP50", "AP", "AP75"], rows)


if __name__ == "__main__":
    main()
