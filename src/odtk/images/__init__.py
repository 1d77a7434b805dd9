"""Pixels in and out. An image is an (H, W, C) array in RGB order, with EXIF orientation applied."""

from odtk.images.codecs import Image, check_labelled_size, decode_image, image_size, read_image, write_image
from odtk.images.display import to_display
from odtk.images.errors import UnreadableImage
from odtk.images.folders import find_images, list_images, locate_images
from odtk.images.names import IMAGE_SUFFIXES, match_image_names, portable_name, without_suffix
from odtk.images.raster_grid import ground_resolution
from odtk.images.windows import ImageReader, Window, open_image

__all__ = [
    "IMAGE_SUFFIXES",
    "Image",
    "ImageReader",
    "UnreadableImage",
    "Window",
    "check_labelled_size",
    "decode_image",
    "find_images",
    "ground_resolution",
    "image_size",
    "list_images",
    "locate_images",
    "match_image_names",
    "open_image",
    "portable_name",
    "read_image",
    "to_display",
    "without_suffix",
    "write_image",
]
