"""Pixels in and out. An image is an (H, W, C) array, upright and in RGB order, with the file's own bands and depth."""

from odtk.images.codecs import decode_image, image_size, read_image, write_image
from odtk.images.display import to_display
from odtk.images.folders import IMAGE_SUFFIXES, find_images, list_images, locate_images

__all__ = [
    "IMAGE_SUFFIXES",
    "decode_image",
    "find_images",
    "image_size",
    "list_images",
    "locate_images",
    "read_image",
    "to_display",
    "write_image",
]
