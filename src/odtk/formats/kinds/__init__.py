"""One module for each format. To add a format, declare a `Format` in a new module and list it here."""

from odtk.formats.kinds import (
    coco,
    csv,
    cvat,
    dota,
    geojson,
    gis,
    hrsc,
    icdar,
    label_studio,
    labelme,
    masks,
    voc,
    yolo,
    yolo_dataset,
)

# A file is in the first of these formats that recognises it.
FORMATS = (
    masks.MASKS,
    gis.GEOPACKAGE,
    gis.SHAPEFILE,
    yolo_dataset.YOLO_DATASET,
    voc.VOC,
    cvat.CVAT,
    hrsc.HRSC,
    labelme.LABELME,
    coco.COCO,
    geojson.GEOJSON,
    label_studio.LABEL_STUDIO,
    csv.CSV,
    dota.DOTA_TASK1,
    yolo.YOLO,
    icdar.ICDAR,
    dota.DOTA,
)
