"""Pixels in and out. An image is an (H, W, C) array in RGB order, with EXIF orientation applied."""

from odtk.images.codecs import Image, decode_image, image_size, read_image, write_image
from odtk.images.display import to_display
from odtk.images.errors import UnreadableImage
from odtk.images.folders import IMAGE_SUFFIXES, find_images, list_images, locate_images
from odtk.images.raster_grid import ground_resolution
from odtk.images.windows import ImageReader, Window, open_image

__all__ = [
    "IMAGE_SUFFIXES",
    "Image",
    "ImageReader",
    "UnreadableImage",
    "Window",
    "decode_image",
    "find_images",
    "ground_resolution",
    "image_size",
    "list_images",
    "locate_images",
    "open_image",
    "read_image",
    "to_display",
    "write_image",
]
