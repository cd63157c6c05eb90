"""Images and SVG shapes that are rendered in Python. They contain no text, and suit both colour schemes."""

import io
from typing import Literal

import numpy as np
from PIL import Image, ImageColor

from icasep.dsp.arrays import Array
from icasep.report.html.plot_data import HISTOGRAM_EDGES
from icasep.report.html.templating import encode_data_url

SEQUENTIAL_COLORS = "#000004", "#51127c", "#b73779", "#fc8961", "#fcfdbf"
DIVERGING_COLORS = "#1f4e9c", "#7fb0d9", "#f7f7f7", "#f09c7b", "#b2182b"
SPECTROGRAM_RANGE_DB = 70
CONTOUR_LEVELS_PER_SIGN = 8
HISTOGRAM_DENSITY_RANGE = 2e-4, 4
# The width and height of the histogram's SVG viewBox.
HISTOGRAM_SIZE = 100


def render_spectrogram(levels_db: Array) -> str:
    """Render levels relative to the peak, of shape (bin_count, column_count), as a data URL."""
    return _render_image(1 + levels_db / SPECTROGRAM_RANGE_DB, SEQUENTIAL_COLORS, "jpeg")


def render_scalp_map(field: Array) -> str:
    """Render values from -1 to 1 as filled contours, as a data URL."""
    quantized = np.rint(CONTOUR_LEVELS_PER_SIGN * field) / CONTOUR_LEVELS_PER_SIGN
    return _render_image((1 + quantized) / 2, DIVERGING_COLORS, "png")


def format_histogram_points(density: Array) -> str:
    """Format a histogram on a logarithmic scale, which shows the tails and makes a Gaussian a parabola."""
    y = np.interp(np.log(density.clip(1e-30)), np.log(HISTOGRAM_DENSITY_RANGE), (HISTOGRAM_SIZE, 0))
    return format_polygon_points(y, HISTOGRAM_SIZE, HISTOGRAM_SIZE)


def format_gaussian_points() -> str:
    """Format the standard normal density on the histogram's axes."""
    centers = (HISTOGRAM_EDGES[1:] + HISTOGRAM_EDGES[:-1]) / 2
    return format_histogram_points(np.exp(-(centers**2) / 2) / np.sqrt(2 * np.pi))


def format_polygon_points(y_coordinates: Array, width: int, height: int) -> str:
    """Format the SVG `points` of the area below an evenly spaced curve. In SVG, y points down."""
    points = zip(np.linspace(0, width, len(y_coordinates)).tolist(), y_coordinates.tolist(), strict=True)
    return " ".join([f"0,{height}", *(f"{x:.1f},{y:.1f}" for x, y in points), f"{width},{height}"])


def _render_image(values: Array, colors: tuple[str, ...], image_format: Literal["jpeg", "png"]) -> str:
    """Map `values` from 0 to 1 through a colour gradient. Row 0 is the bottom of the image."""
    rgb_stops = np.array([ImageColor.getrgb(color) for color in colors]).T
    palette = [np.interp(np.linspace(0, 1, 256), np.linspace(0, 1, len(colors)), row) for row in rgb_stops]
    image = Image.fromarray(np.rint(255 * values[::-1].clip(0, 1)).astype(np.uint8))
    image.putpalette(np.array(palette, np.uint8).T.tobytes())
    if image_format == "jpeg":
        image = image.convert("RGB")
    image.save(buffer := io.BytesIO(), image_format)
    return encode_data_url(f"image/{image_format}", buffer.getvalue())
