"""What the map formats share: placing a layer's polygons on georeferenced images, and boxes on the map."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from odtk.errors import OdtkError, option
from odtk.formats.collector import Attributes, Collector, relative_name
from odtk.formats.format import Destination
from odtk.formats.source import LabelSource
from odtk.formats.text import flag, numbers
from odtk.geometry import to_corners, wrap_angle
from odtk.images import list_images, locate_images
from odtk.images.raster_grid import LON_LAT, Grid, ground_vectors, read_grid
from odtk.labels import LabelSet

logger = logging.getLogger(__name__)

_CLASS_KEYS = ("class", "class_name", "classname", "category", "label", "class_id", "type_id", "type")
_NO_CLASS = "object"
_NAME_SEPARATOR = "|"  # between the images in `also_in`
_SAME_AREA_IOU = 0.9  # two images whose footprints agree this well show one place at two times
_MIN_COVERED = 0.5  # of a box, by one in another image, for the two to be one object
_EDGE_PIXELS = 2  # a box this near to its image's edge may be cut off


def grid_of(image: Path) -> Grid:
    """An image's place on the map, or a refusal."""
    if (grid := read_grid(image)) is None:
        raise OdtkError(f"{image}: is not georeferenced, so its objects have no place on a map; write .json or .csv")
    return grid


def _axes(boxes: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The ground length in metres, and the compass bearing in degrees, of each box's w and h: two of (N, 2)."""
    corners = to_corners(boxes)
    sides = grid.to_map((corners + np.roll(corners, -1, 1)) / 2)  # the middles of -h, +w, +h and -w
    east, north = np.moveaxis(ground_vectors(sides[:, [3, 0]], sides[:, [1, 2]]), -1, 0)
    return np.hypot(east, north), np.degrees(np.arctan2(east, north))


# Reading


class MapFeature(NamedTuple):
    points: np.ndarray  # (K, 2) the outer rings of a polygon's parts, joined. Empty for any other geometry
    properties: dict[str, Any]


@dataclass(frozen=True)
class Layer:
    path: Path
    crs: str
    features: Sequence[MapFeature]
    heading: bool  # odtk wrote it, and its bearings are those of the objects' fronts


class _Shape(NamedTuple):
    attributes: Attributes
    points: np.ndarray
    images: set[str]  # those that it was found in, where the layer says so
    bearing: Any


def _shapes(layer: Layer, images: set[str], found: Collector) -> Iterator[_Shape]:
    tables = [
        {key.strip().lower(): value for key, value in each.properties.items() if value not in (None, "")}
        for each in layer.features
    ]
    class_key = next((key for key in _CLASS_KEYS if any(key in each for each in tables)), None)
    for number, ((points, _), table) in enumerate(zip(layer.features, tables, strict=True)):
        if not len(points):
            found.skipped["features that are not polygons"] += 1
            continue
        try:
            if len(points) < 3 or not np.isfinite(points).all():
                raise OdtkError("a polygon needs three or more points, each of two finite numbers")
            if layer.crs == LON_LAT and (np.abs(points) > (360, 90)).any():
                raise OdtkError(f"{points[0].tolist()} is not a longitude and latitude, and no other crs is named")
            if class_key is not None and class_key not in table:
                raise OdtkError(f"has no {class_key!r}, which other features have")
            [score] = numbers({"score": str(table.get("score", "nan"))}, "score")
            name = _NO_CLASS if class_key is None else str(table[class_key]).strip()
            attributes = Attributes(name, number, flag(table, "ignore"), flag(table, "crowd"), score)
        except OdtkError as error:
            raise OdtkError(f"{layer.path}: features[{number}]: {error}") from None
        named = {str(table.get("image")), *str(table.get("also_in", "")).split(_NAME_SEPARATOR)}
        yield _Shape(attributes, points, named & images, table.get("bearing"))


def _grids(source: LabelSource) -> dict[str, Grid]:
    """The georeferenced images, by their names in the image folder."""
    folder = source.image_folder
    if folder is None and source.truth is not None:
        folder = LabelSource(source.truth.source).image_folder
    if folder is None:
        raise OdtkError(
            f"{source.path}: a map cannot be read without its georeferenced images; give {option('images')}"
        )
    grids = {relative_name(path, folder): grid for path in list_images(folder) if (grid := read_grid(path))}
    if not grids:
        raise OdtkError(f"{folder}: no image here is georeferenced, so {source.path} cannot be placed on one")
    return grids


def _in_pixels(shapes: Sequence[_Shape], bounds: np.ndarray, crs: str, name: str, grid: Grid) -> Iterator[_Shape]:
    """The shapes that reach into an image, with their points in its pixels. One that is mostly outside is ignored."""
    import shapely

    steps = np.linspace(-0.05, 1.05, 9)
    extent = grid.to_map(np.stack(np.meshgrid(steps * grid.width, steps * grid.height), -1).reshape(-1, 2), crs)
    near = np.flatnonzero(((bounds[:, 1] >= extent.min(0)) & (bounds[:, 0] <= extent.max(0))).all(1))
    shapes = [shapes[row] for row in near.tolist() if name in (shapes[row].images or {name})]
    if not shapes:
        return
    counts = [len(each.points) for each in shapes]
    pixels = grid.to_pixels(np.concatenate([each.points for each in shapes]), crs)
    hulls = shapely.convex_hull(shapely.multipoints(pixels, indices=np.repeat(np.arange(len(shapes)), counts)))
    inside = shapely.area(shapely.intersection(hulls, shapely.box(0, 0, grid.width, grid.height)))
    for shape, points, part, whole in zip(
        shapes, np.split(pixels, np.cumsum(counts)[:-1]), inside, shapely.area(hulls), strict=True
    ):
        if part > 0:
            attributes = shape.attributes._replace(ignore=shape.attributes.ignore or part < whole / 2)
            yield shape._replace(attributes=attributes, points=points)


def place_on_images(source: LabelSource, layers: Iterable[Layer]) -> LabelSet:
    """A layer labels the image that shares its name, or else every image that its polygons lie on."""
    found, grids = Collector(source), _grids(source)
    bearings: list[Any] = []
    labelled: set[str] = set()
    heading, lost = True, 0
    for layer in layers:
        heading &= layer.heading
        shapes = list(_shapes(layer, set(grids), found))
        bounds = np.reshape([(each.points.min(0), each.points.max(0)) for each in shapes], (-1, 2, 2))
        namesakes = [name for name in grids if Path(name).stem == layer.path.stem]
        if any(each.images for each in shapes):  # results that were merely named after one of their images
            namesakes = []
        used = set()
        for name in namesakes or grids:
            grid = grids[name]
            placed = list(_in_pixels(shapes, bounds, layer.crs, name, grid))
            if placed or namesakes or len(grids) == 1:
                labelled.add(name)
                found.image(f"{layer.path}: features[{{}}]", name, size=(grid.width, grid.height), again=True)
            for shape in placed:
                found.outline(shape.attributes, shape.points)
                bearings.append(shape.bearing)
                used.add(shape.attributes.number)
        lost += len(shapes) - len(used)
    if lost and not bearings:
        raise OdtkError(f"{source.path}: none of its polygons lies on an image; check its crs, and {option('images')}")
    if lost:
        found.skipped["features that lie on no image"] = lost
    if (unused := len(grids) - len(labelled)) and source.truth is None:
        logger.warning(f"{source.path}: left out {unused:,} images on which no feature lies")
    labels = found.finish()
    if heading and all(isinstance(each, int | float) for each in bearings):
        return _with_headings(labels, np.array(bearings), grids)
    return labels


def _with_headings(labels: LabelSet, bearings: np.ndarray, grids: dict[str, Grid]) -> LabelSet:
    """Rotate each box by the quarter turns that bring its front nearest its bearing."""
    boxes = labels.boxes.copy()
    for image, info in enumerate(labels.images):
        rows = labels.rows_of(image)
        axes = _axes(boxes[rows], grids[info.file_name])[1]
        turns = np.abs(wrap_angle(np.c_[axes, axes + 180] - bearings[rows, None], 360)).argmin(1)
        boxes[rows, 4] = wrap_angle(boxes[rows, 4] + turns * np.pi / 2)
        boxes[rows[turns % 2 == 1], 2:4] = boxes[rows[turns % 2 == 1], 3:1:-1]
    return replace(labels, boxes=boxes, heading=True, quads=None)


# Writing


class MapTable(NamedTuple):
    """One row an object."""

    crs: str
    rings: np.ndarray  # (N, 5, 2) closed and anticlockwise
    columns: dict[str, np.ndarray]


def to_table(labels: LabelSet, to: Destination, lon_lat: bool) -> MapTable:
    """The objects on the map, each once. Without `lon_lat`, in the images' own coordinate system if they share one."""
    if (folder := to.images or LabelSource(labels.source).image_folder) is None:
        raise OdtkError(f"{labels.source}: a map needs the georeferenced images; give {option('images')}")
    paths = locate_images([each.file_name for each in labels.images], folder)
    grids = {image: grid_of(paths[image]) for image in np.unique(labels.image_index).tolist()}
    systems = {grid.crs for grid in grids.values()}
    crs = LON_LAT if lon_lat or len(systems) != 1 or (own := systems.pop()).is_geographic else own.to_wkt()
    rings, metres, bearings = np.empty((len(labels), 5, 2)), np.empty((len(labels), 2)), np.empty((len(labels), 2))
    for image, grid in grids.items():
        rows = labels.rows_of(image)
        boxes = labels.boxes[rows].astype(np.float64)
        rings[rows] = grid.to_map(to_corners(boxes), crs)[:, [0, 1, 2, 3, 0]]
        metres[rows], bearings[rows] = _axes(boxes, grid)
    sides = _unwrapped(rings, rings[:, :1], crs) - rings[:, :1]
    clockwise = sides[:, 1, 0] * sides[:, 3, 1] < sides[:, 1, 1] * sides[:, 3, 0]
    rings[clockwise] = rings[clockwise, ::-1]

    each, period = np.arange(len(labels)), 360 if labels.heading else 180
    along = np.zeros(len(labels), int) if labels.heading else metres.argmax(1)
    names = np.array([image.file_name for image in labels.images], object)[labels.image_index]
    columns = {"class": np.array([category.name for category in labels.categories], object)[labels.labels]}
    if labels.scores is not None:
        columns["score"] = labels.scores.astype(np.float64).round(8)
    columns |= {
        "length_m": metres[each, along].round(4),
        "width_m": metres[each, 1 - along].round(4),
        "bearing": (bearings[each, along] % period).round(3) % period,
        "image": names,
    }
    columns |= {name: flags for name, flags in (("ignore", labels.ignore), ("crowd", labels.crowd)) if flags.any()}
    kept = np.ones(len(labels), bool)
    if duplicates := _duplicates(labels, grids, rings, crs):
        columns["also_in"] = np.full(len(labels), None, object)
        for row, others in duplicates.items():
            kept[others] = False
            columns["also_in"][row] = _NAME_SEPARATOR.join(sorted(set(names[others])))
            if "score" in columns:
                columns["score"][row] = columns["score"][[row, *others]].max()
    if crs == LON_LAT:
        rings[..., 0] = wrap_angle(rings[..., 0], 360)
    order = np.argsort(labels.image_index, kind="stable")
    order = order[kept[order]]
    return MapTable(crs, rings[order], {name: values[order] for name, values in columns.items()})


def _unwrapped(points: np.ndarray, near: np.ndarray, crs: str) -> np.ndarray:
    """The points with longitudes within half a turn of `near`, so that the antimeridian is no gap."""
    return points - np.round((points - near) / 360) * (360, 0) if crs == LON_LAT else points


def _duplicates(labels: LabelSet, grids: dict[int, Grid], rings: np.ndarray, crs: str) -> dict[int, list[int]]:
    """For each object that overlapping images both show, the row of its best box and those of its other ones."""
    if len(grids) < 2:
        return {}
    import shapely

    footprints, sizes = np.empty(len(labels.images), object), np.zeros((len(labels.images), 1, 2))
    for image, grid in grids.items():
        sizes[image] = grid.width, grid.height
        outline = grid.to_map(np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * sizes[image], crs)
        footprints[image] = shapely.make_valid(shapely.Polygon(_unwrapped(outline, rings[0, 0], crs)))
    shapes, images = shapely.make_valid(shapely.polygons(_unwrapped(rings, rings[0, 0], crs))), labels.image_index
    pairs = shapely.STRtree(shapes).query(shapes)
    pairs = pairs[:, (images[pairs[0]] != images[pairs[1]]) & (labels.labels[pairs[0]] == labels.labels[pairs[1]])]
    areas, sheets = shapely.area(shapes), footprints[images[pairs]]
    shared = shapely.area(shapely.intersection(*sheets))
    same_area = shared > _SAME_AREA_IOU * (shapely.area(sheets).sum(0) - shared)
    covered = shapely.area(shapely.intersection(*shapes[pairs])) > _MIN_COVERED * areas[pairs[1]]
    best, other = pairs[:, covered & ~same_area]

    # A whole object comes first, by its score; then the pieces that an edge has cut off, by their size.
    corners = to_corners(labels.boxes)
    is_cut = ((corners < _EDGE_PIXELS) | (corners > sizes[images] - _EDGE_PIXELS)).any((1, 2))
    merit = areas if labels.scores is None else np.where(is_cut, areas, labels.scores)
    rank = np.argsort(np.lexsort((-merit, is_cut, labels.ignore)))
    duplicates: dict[int, list[int]] = {}
    dropped: set[int] = set()
    order = np.lexsort((rank[other], rank[best]))
    for first, second in zip(best[order].tolist(), other[order].tolist(), strict=True):
        is_neighbour = not is_cut[second] and images[second] in images[duplicates.get(first, [])]
        if rank[first] < rank[second] and dropped.isdisjoint((first, second)) and not is_neighbour:
            duplicates.setdefault(first, []).append(second)
            dropped.add(second)
    return duplicates


def split_at_antimeridian(ring: list[list[float]]) -> list[list[list[float]]] | None:
    """The two rings that a ring in longitude and latitude is written as, or None if it does not cross."""
    if max(ring)[0] - min(ring)[0] <= 180:
        return None
    import shapely

    shape = shapely.Polygon([(lon % 360, lat) for lon, lat in ring])
    halves = [(shape & shapely.box(180 * side, -90, 180 * side + 180, 90), 360 * side) for side in (0, 1)]
    rings = [np.array(shapely.orient_polygons(half).exterior.coords) - (by, 0) for half, by in halves if half.area]
    return [each.round(9).tolist() for each in rings]
