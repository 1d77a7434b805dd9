"""HRSC2016 XML, one file an image: centre, size, radians clockwise, and a point on the ship's bow."""

import math
from collections.abc import Sequence
from pathlib import Path

from odtk.formats.collector import Attributes, Collector
from odtk.formats.format import Format
from odtk.formats.source import LabelSource
from odtk.formats.text import children, flag, numbers, pixel_count, read_xml
from odtk.labels import LabelSet


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    found = Collector(source)
    bows = []
    for file in files:
        root = read_xml(file, "HRSC_Image")
        about = children(root)
        name = f"{about.get('Img_FileName', file.stem)}.{about.get('Img_FileFmt', 'bmp')}"
        size = [pixel_count(about.get(key)) for key in ("Img_SizeWidth", "Img_SizeHeight")]
        found.image(f"{file}: object {{}}", source.stem_of(file), name, size=size)
        for number, entry in enumerate(root.iterfind("HRSC_Objects/HRSC_Object"), 1):
            fields = children(entry)
            with found.entry(number):
                x, y, w, h, theta = numbers(fields, "mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
                bows.append("header_x" in fields)
                if bows[-1] and math.isfinite(theta):
                    bow_x, bow_y = numbers(fields, "header_x", "header_y")
                    if (bow_x - x) * math.cos(theta) + (bow_y - y) * math.sin(theta) < 0:
                        theta -= math.copysign(math.pi, theta)
                attributes = Attributes(fields.get("Class_ID", "ship"), number, flag(fields, "difficult"))
            found.box(attributes, (x, y, w, h, theta))
    return found.finish(heading=bool(bows) and all(bows))


HRSC = Format("hrsc", "HRSC2016 XML", (".xml",), lambda file: file.xml_root == "HRSC_Image", read)
