import json

import numpy as np
import pytest
import shapely

from odtk import Detections, OdtkError
from odtk.formats import holds_only_results, read_labels, write_labels
from odtk.geometry import to_corners
from odtk.labels import ImageInfo, LabelSet
from odtk.spec import Category
from tests.formats.samples import class_names, label_set
from tests.geotiffs import UTM, Affine, rasterio, write_geotiff

BLANK = np.zeros((200, 200, 1), np.uint8)
BOXES = np.array([[100, 80, 40, 10, 0.5], [30, 150, 8, 20, -2.5], [160, 40, 30, 12, 3]])
GRIDS = {
    "projected": ("EPSG:32631", Affine(0.5, 0, 700_000, 0, -0.5, 6_500_000)),
    "geographic": ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 60)),
    "rotated": ("EPSG:32631", UTM @ Affine.rotation(30)),
    "south-up": ("EPSG:32731", Affine(0.5, 0, 400_000, 0, 0.5, 6_000_000)),
    "mercator": ("EPSG:3857", Affine(0.6, 0, 1e6, 0, -0.6, 8e6)),
    "feet": ("EPSG:2263", Affine(1, 0, 1e6, 0, -1, 2e5)),
}


def written(tmp_path, crs, transform, heading=True, boxes=BOXES, suffix=".geojson", **options):
    image = write_geotiff(tmp_path / "scene.tif", BLANK, crs, transform, **options)
    found = Detections(boxes, np.full(len(boxes), 0.75), np.zeros(len(boxes), int), heading=heading)
    labels = LabelSet.from_detections([ImageInfo(1, image.name)], [Category(1, "ship")], [found])
    write_labels(labels, path := tmp_path / f"found{suffix}", images=image)
    return path


@pytest.mark.parametrize("grid", GRIDS)
def test_gdal_reads_the_right_places_sizes_and_bearings(tmp_path, grid):
    pyogrio, pyproj = pytest.importorskip("pyogrio"), pytest.importorskip("pyproj")
    crs, transform = GRIDS[grid]
    meta, _, shapes, columns = pyogrio.raw.read(written(tmp_path, crs, transform))
    table = dict(zip(meta["fields"], columns, strict=True))
    assert meta["crs"] == "EPSG:4326" and list(table["class"]) == ["ship"] * 3 and list(table["score"]) == [0.75] * 3
    project, earth = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform, pyproj.Geod(ellps="WGS84")
    for row, (shape, box) in enumerate(zip(shapely.from_wkb(shapes), BOXES, strict=True)):
        expected = shapely.Polygon([project(*(transform @ tuple(corner))) for corner in to_corners(box)])
        assert shape.exterior.is_ccw and shapely.hausdorff_distance(shape, expected) < 2e-9
        along = np.exp(1j * box[4])
        for step, key in ((along * box[2] / 2, "length_m"), (along * 1j * box[3] / 2, "width_m")):
            back, front = (project(*(transform @ (box[0] + s * step.real, box[1] + s * step.imag))) for s in (-1, 1))
            bearing, _, metres = earth.inv(*back, *front)
            assert table[key][row] == pytest.approx(metres, abs=1e-3)
            assert key == "width_m" or table["bearing"][row] == pytest.approx(bearing % 360, abs=0.002)


def test_without_a_heading_length_is_the_long_side(tmp_path):
    path = written(tmp_path, "EPSG:32631", UTM, False, np.array([[50, 50, 10, 40, np.radians(200)]]))
    facts = json.loads(path.read_text())["features"][0]["properties"]
    assert [facts["length_m"], facts["width_m"]] == pytest.approx(np.array([20, 5]) / 0.9996, abs=1e-3)
    assert facts["bearing"] == pytest.approx(20, abs=0.002)


@pytest.mark.parametrize("grid", [*GRIDS, "control points"])
def test_round_trip_keeps_boxes_and_headings(tmp_path, grid):
    points = [rasterio.control.GroundControlPoint(y, x, *(UTM @ (x, y))) for x in (0, 200) for y in (0, 200)]
    path = written(tmp_path, *GRIDS[grid]) if grid in GRIDS else written(tmp_path, "EPSG:32631", None, gcps=points)
    labels = read_labels(path)
    assert labels.heading and labels.boxes == pytest.approx(BOXES, abs=2e-3) and list(labels.scores) == [0.75] * 3


@pytest.mark.parametrize("suffix", [".gpkg", ".shp"])
@pytest.mark.parametrize("grid", ["projected", "geographic", "feet"])
def test_gis_files_are_in_the_images_own_system(tmp_path, suffix, grid):
    pyogrio, (crs, transform) = pytest.importorskip("pyogrio"), GRIDS[grid]
    path = written(tmp_path, crs, transform, suffix=suffix)
    about, _, shapes, _ = pyogrio.raw.read(path)
    assert about["crs"] == crs
    for shape, box in zip(shapely.from_wkb(shapes), BOXES, strict=True):
        expected = shapely.Polygon([transform @ tuple(corner) for corner in to_corners(box)])
        assert shapely.hausdorff_distance(shape, expected) < 1e-3 * abs(transform.a)
    labels = read_labels(path)
    assert labels.heading and labels.boxes == pytest.approx(BOXES, abs=2e-3) and list(labels.scores) == [0.75] * 3
    assert holds_only_results(path)


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
def test_finding_nothing_gives_an_empty_layer(tmp_path, suffix):
    path = written(tmp_path, "EPSG:32631", UTM, boxes=BOXES[:0], suffix=suffix)
    assert len(read_labels(path)) == 0 and holds_only_results(path)


def gis_layer(path, **options):
    shapes = shapely.to_wkb([shapely.geometry.shape(square(x, 10)["geometry"]) for x in (10, 50)])
    columns = [np.array(["Föhre", "oak"], object), np.array([np.nan, 1])]
    options = {"geometry_type": "Polygon Z", "crs": "EPSG:32631"} | options
    pytest.importorskip("pyogrio").raw.write(path, shapes, columns, ["Label", "ignore"], **options)
    write_geotiff(path.with_name("scene.tif"), BLANK)
    return path


@pytest.mark.parametrize("name", ["trees.gpkg", "trees.shp"])
def test_layers_from_a_gis_are_read_and_not_replaced(tmp_path, name):
    path = gis_layer(tmp_path / name)
    for labels in (read_labels(path), read_labels(tmp_path)):
        assert labels.boxes[:, :4] == pytest.approx(np.array([[20, 20, 20, 20], [60, 20, 20, 20]]))
        assert (class_names(labels), labels.ignore.tolist()) == (["Föhre", "oak"], [False, True])
    assert not holds_only_results(path)


@pytest.mark.parametrize(("lost", "message"), [(".prj", "no coordinate system"), (".dbf", "classes"), (".shx", "shx")])
def test_a_shapefile_needs_its_parts(tmp_path, lost, message):
    gis_layer(path := tmp_path / "trees.shp").with_suffix(lost).unlink()
    with pytest.raises(OdtkError, match=message):
        read_labels(path)


def test_no_layer_of_a_geopackage_is_passed_over(tmp_path):
    for name in ("trees", "plots"):
        path = gis_layer(tmp_path / "a.gpkg", layer=name)
    with pytest.raises(OdtkError, match=r"several layers of polygons \(trees, plots\)"):
        read_labels(path)


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg"])
def test_overlapping_sheets_give_each_object_once(tmp_path, suffix):
    for name, left in (("west", 0), ("east", 150), ("west-later", 0)):
        write_geotiff(tmp_path / f"{name}.tif", BLANK, transform=UTM @ Affine.translation(left, 0))
    west = [[50, 50, 20, 8, 0], [175, 50, 20, 8, 0.1], [194, 100, 12, 8, 0], [175, 59, 20, 8, 0]]
    east = [[25, 51, 20, 8, 0], [53, 100, 30, 8, 0], [120, 50, 20, 8, 0]]  # the second is the whole of a cut one
    scores = np.array([0.5, 0.9, 0.8, 0.5, 0.6, 0.4, 0.5, 0.5])
    files, index = ("west.tif", "east.tif", "west-later.tif"), np.array([0] * 4 + [1] * 3 + [2])
    labels = label_set([*west, *east, west[0]], files, image_index=index, scores=scores)
    write_labels(labels, path := tmp_path / f"found{suffix}", images=tmp_path)
    about, _, _, columns = pytest.importorskip("pyogrio").raw.read(path)
    table = dict(zip(about["fields"], columns, strict=True))
    assert list(table["image"]) == ["west.tif"] * 3 + ["east.tif"] * 2 + ["west-later.tif"]
    assert list(table["score"]) == [0.5, 0.9, 0.5, 0.8, 0.5, 0.5]
    back = read_labels(path)
    assert {each.file_name: len(back.rows_of(row)) for row, each in enumerate(back.images)} == dict(
        zip(files, (4, 3, 1), strict=True)
    )


def test_a_box_on_the_antimeridian_is_cut_in_two(tmp_path):
    (x,), (y,) = rasterio.warp.transform("EPSG:4326", "EPSG:32760", [180], [-17])
    path = written(tmp_path, "EPSG:32760", Affine(1, 0, x - 100, 0, -1, y + 80))
    first = json.loads(path.read_text())["features"][0]
    parts = shapely.geometry.shape(first["geometry"]).geoms
    assert (parts[0].bounds[2], parts[1].bounds[0]) == (180, -180) and all(each.area < 1e-7 for each in parts)
    assert first["properties"]["length_m"] == pytest.approx(40, abs=0.05)
    assert read_labels(path).boxes == pytest.approx(BOXES, abs=2e-3)


def layer(tmp_path, *features, crs="urn:ogc:def:crs:EPSG::32631"):
    write_geotiff(tmp_path / "scene.tif", BLANK)
    content = {"type": "FeatureCollection", "features": features}
    if crs:
        content["crs"] = {"type": "name", "properties": {"name": crs}}
    (path := tmp_path / "labels.geojson").write_text(json.dumps(content))
    return path


def square(x, y, **properties):
    ring = [[*(UTM @ (x + a, y + b)), 0] for a, b in ((0, 0), (20, 0), (20, 20), (0, 20), (0, 0))]
    return {"type": "Feature", "properties": properties, "geometry": {"type": "Polygon", "coordinates": [ring]}}


def test_features_go_to_the_images_that_they_lie_on(tmp_path, caplog):
    write_geotiff(tmp_path / "east.tif", BLANK, transform=UTM @ Affine.translation(200, 0))
    write_geotiff(tmp_path / "far.tif", BLANK, transform=UTM @ Affine.translation(5000, 0))
    point = {"type": "Feature", "properties": {"Class": "car"}, "geometry": {"type": "Point", "coordinates": [1, 2]}}
    labels = read_labels(layer(tmp_path, square(185, 10, Class="car"), square(900, 0, CLASS="van"), point))
    assert [each.file_name for each in labels.images] == ["east.tif", "scene.tif"]
    assert labels.boxes[:, :2] == pytest.approx(np.array([[-5, 20], [195, 20]]))
    assert list(labels.ignore) == [True, False] and labels.categories[0].name == "car"
    assert "1 features that lie on no image" in caplog.text


@pytest.mark.parametrize(
    ("features", "crs", "message"),
    [
        ([square(0, 0)], None, r"features\[0\].*not a longitude"),
        ([square(0, 0)], "/some/file.prj", "EPSG code"),
        ([square(0, 0)], "EPSG:1", "cannot convert"),
        ([square(9000, 0)], "EPSG:32631", "none of its polygons"),
        ([square(0, 0, label="a"), square(0, 0)], "EPSG:32631", r"features\[1\].*'label'"),
        ([square(0, 0, score="high")], "EPSG:32631", "score is not a number"),
        ([square(float("nan"), 0)], "EPSG:32631", r"features\[0\].*finite"),
    ],
)
def test_bad_layers(tmp_path, features, crs, message):
    with pytest.raises(OdtkError, match=message):
        read_labels(layer(tmp_path, *features, crs=crs))


def test_the_spacenet_sample(data):
    folder = data / "formats" / "geotiff"
    labels = read_labels(folder / "geotiff_labels.geojson", folder)
    shapes = [shapely.geometry.shape(each["geometry"]) for each in json.loads(labels.source.read_text())["features"]]
    assert len(labels) == 43
    assert labels.boxes[:, 2:4].prod(1) / 4 == pytest.approx([each.oriented_envelope.area for each in shapes], rel=1e-3)
