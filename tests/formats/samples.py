"""One small scene in every format, written out from each format's own rules.

The image a.png is 200 x 100. A car is centred at (100, 50), 50 long and 20 wide, and rotated clockwise by the angle of
a 3-4-5 triangle, so that its corners are whole numbers.
"""

import json
import math

import numpy as np

from odtk.images import write_image
from odtk.labels import ImageInfo, LabelSet
from odtk.spec import Category

THETA = math.atan2(3, 4)
BOX = [100, 50, 50, 20, THETA]
CORNERS = [[86, 27], [126, 57], [114, 73], [74, 43]]
FLAT = sum(CORNERS, [])  # noqa: RUF017
DEGREES = math.degrees(THETA)


def coco(*annotations, **tables):
    entries = [{"image_id": 1, "category_id": 1, **each} for each in annotations]
    images = [{"id": 1, "file_name": "a.png", "width": 200, "height": 100}]
    file = {"images": images, "categories": [{"id": 1, "name": "car"}], "annotations": entries} | tables
    return json.dumps({key: value for key, value in file.items() if value is not None}, indent=1)


def voc(shape, extra=""):
    return f"<annotation>\n<filename>a</filename>\n<object><name>car</name>{extra}\n{shape}</object>\n</annotation>"


def cvat(shape):
    image = f'<image name="a.png" width="200" height="100">{shape}</image>'
    return f'<?xml version="1.0"?>\n<annotations>\n{image}</annotations>'


def labelme(*shapes):
    return json.dumps(
        {"imagePath": "..\\images\\a.png", "shapes": [{"label": "car", **each} for each in shapes]}, indent=1
    )


def label_studio(*results):
    results = [{"original_width": 200, "original_height": 100, **each} for each in results]
    return json.dumps([{"data": {"image": "/data/upload/3/0a1b2c3d-a.png"}, "annotations": [{"result": results}]}])


def tags(keys, values):
    return "".join(f"<{key}>{value}</{key}>" for key, value in zip(keys.split(), values, strict=True))


STUDIO_BOX = {"x": 43, "y": 27, "width": 25, "height": 20, "rotation": DEGREES}
SAMPLES = {  # name: (file, text)
    "coco": ("a.json", coco({"bbox": [75, 40, 50, 20, THETA], "segmentation": [FLAT]})),
    "coco-corners": ("a.json", coco({"bbox": FLAT})),
    "coco-polygon": ("a.json", coco({"segmentation": [[*FLAT, 80, 35]]})),
    "coco-pairs": ("a.json", coco({"segmentation": CORNERS})),
    "coco-from-cvat": ("a.json", coco({"bbox": [75, 40, 50, 20], "attributes": {"rotation": DEGREES}})),
    "detectron2": ("a.json", coco({"bbox": [100, 50, 50, 20, -DEGREES], "bbox_mode": 4})),
    "dota": ("a.txt", "imagesource:GoogleEarth\ngsd:null\n86 27 126 57 114 73 74 43 car 0\n"),
    "dota-commas": ("a.txt", "86, 27, 126, 57, 114, 73, 74, 43, car, 0\n"),
    "dota-decimal-commas": ("a.txt", "86,0 27,00 126 57,0 114,0 73,0 74,0 43,0 car 0\n"),
    "task1": ("Task1_car.txt", "a 0.9 86 27 126 57 114 73 74 43\n"),
    "icdar": ("gt_a.txt", "86,27,126,57,114,73,74,43,$1,000\n"),
    "icdar-quoted": ("gt_a.txt", '"86","27","126","57","114","73","74","43","1,000"\n'),
    "icdar-tabs": ("gt_a.txt", "86\t27\t126\t57\t114\t73\t74\t43\t###\t\n,,,\n"),
    "yolo": ("a.txt", "0 0.43 0.27 0.63 0.57 0.57 0.73 0.37 0.43\n"),
    "yolo-polygon": ("a.txt", "0 0.43 0.27 0.63 0.57 0.57 0.73 0.37 0.43 0.4 0.35\n"),
    "rolabelimg": ("a.xml", voc(f"<robndbox>{tags('cx cy w h angle', BOX)}</robndbox>")),
    "ssdd": ("a.xml", voc(f"<rotated_bndbox>{tags('x1 y1 x2 y2 x3 y3 x4 y4', FLAT)}</rotated_bndbox>")),
    "hrsc": (
        "a.xml",
        "<HRSC_Image><HRSC_Objects>\n<HRSC_Object><Class_ID>car</Class_ID>"
        + tags("mbox_cx mbox_cy mbox_w mbox_h mbox_ang header_x header_y", [*BOX[:4], THETA - math.pi, 120, 65])
        + "</HRSC_Object></HRSC_Objects></HRSC_Image>",
    ),
    "cvat": ("a.xml", cvat(f'<box label="car" xtl="75" ytl="40" xbr="125" ybr="60" rotation="{DEGREES}"/>')),
    "cvat-ellipse": ("a.xml", cvat(f'<ellipse label="car" cx="100" cy="50" rx="25" ry="10" rotation="{DEGREES}"/>')),
    "cvat-polygon": ("a.xml", cvat('<polygon label="car" points="86,27;126,57;114,73;74,43"/>')),
    "labelme": ("a.json", labelme({"points": CORNERS, "shape_type": "polygon"})),
    "x-anylabeling": ("a.json", labelme({"points": CORNERS, "shape_type": "rotation", "direction": THETA})),
    "label-studio": (
        "a.json",
        label_studio({"type": "rectanglelabels", "value": {**STUDIO_BOX, "rectanglelabels": ["car"]}}),
    ),
    "label-studio-apart": (
        "a.json",
        label_studio(
            {"id": "x", "type": "rectangle", "value": STUDIO_BOX},
            {"id": "x", "type": "labels", "value": {**STUDIO_BOX, "labels": ["car"]}},
        ),
    ),
    "csv": ("a.csv", "image,class,x1,y1,x2,y2,x3,y3,x4,y4\na.png,car,86,27,126,57,114,73,74,43\n"),
    "csv-european": ("a.csv", "Cars\nClass;Image;X1;Y1;X2;Y2;X3;Y3;X4;Y4\ncar;a.png;86,0;27;126;57;114;73;74;43\n;;\n"),
}


def put(folder, name, text):
    """Write labels/<name>, with images/a.png and classes.txt around it."""
    if not (folder / "images").exists():
        write_image(folder / "images" / "a.png", np.zeros((100, 200, 3), np.uint8))
        (folder / "classes.txt").write_text("car\n")
    path = folder / "labels" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def label_set(boxes, files=("a.png",), names=("car",), **more):
    """The boxes, dealt out in turn to the images and classes."""
    rows = np.arange(len(boxes))
    columns = {"crowd": rows < 0, "ignore": rows < 0, "image_index": rows % len(files), "labels": rows % len(names)}
    images = [ImageInfo(index + 1, name, 200, 100) for index, name in enumerate(files)]
    categories = [Category(index + 1, name) for index, name in enumerate(names)]
    return LabelSet(images, categories, boxes=np.array(boxes, float).reshape(-1, 5), **columns | more)


def class_names(labels):
    return [labels.categories[each].name for each in labels.labels]
