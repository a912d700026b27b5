"""Lay out and save the sheet that a job's plot is drawn on.

Matplotlib's automatic layout and its scaling of images cost several times as much as the drawing. So here every
part has a fixed place, and matplotlib draws only the lines and the text, which are laid over the coloured cells.
"""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from foldchunk.outputs.formats.picture_notes import SOURCE, source_note

POINTS_PER_INCH = 72
# Inches beside a panel, for its numbers and their label.
LEFT_MARGIN, BOTTOM_MARGIN, COLOUR_BAR_MARGIN = 0.85, 0.55, 1.1
_STYLE = {
    "text.parse_math": False,  # A "$" in a job's name is not mathematics.
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    "axes.titley": 1.0,  # Or each panel measures all its labels, to place a title.
}


class Box(NamedTuple):
    """A box is a rectangle on a sheet, in inches from the left edge and from beneath the title."""

    left: float
    top: float
    width: float
    height: float

    def moved(self, right: float, down: float) -> "Box":
        return self._replace(left=self.left + right, top=self.top + down)


class Sheet:
    def __init__(self, title: str, width: float, height: float, dpi: int) -> None:
        self._title, self._dpi = title, dpi
        self._head = 0.3 + 0.2 * title.count("\n")
        self.figure = Figure(figsize=(width, self._head + height), dpi=dpi)
        self._canvas = FigureCanvasAgg(self.figure)
        self._picture = Image.new("RGB", self._canvas.get_width_height(), "white")
        self._copies: list[tuple[Box, Box]] = []
        self.source = ""  # what it is drawn from, if a later run is to ask
        self._palette: Image.Image | None = None
        self.text(width / 2, 0.08 - self._head, title, size=12, va="top")

    def text(self, x: float, y: float, text: str, va: str = "center", **style: Any) -> None:
        place = x * self._dpi, self._picture.height - (self._head + y) * self._dpi
        self.figure.text(*place, text, transform=None, ha="center", va=va, **style)

    def panel(self, box: Box, xlabel: str = "", ylabel: str = "") -> Axes:
        left, top, right, bottom = self._pixels(box)
        width, height = self._picture.size
        axes = self.figure.add_axes(
            (left / width, 1 - bottom / height, (right - left) / width, (bottom - top) / height)
        )
        for axis in axes.xaxis, axes.yaxis:
            axis.set_label_coords(0, 0)  # Or it measures all its numbers, to place a label.
        self.text(box.left + box.width / 2, box.top + box.height + 0.37, xlabel)
        self.text(box.left - 0.68, box.top + box.height / 2, ylabel, rotation=90)
        return axes

    def fill(self, box: Box, cells: Image.Image, shown: tuple[float, float] | None = None) -> None:
        """Stretch the cells over the box. `shown` counts the columns and rows in it, if the last are cut short."""
        left, top, right, bottom = self._pixels(box)
        columns, rows = shown or cells.size
        stretched = cells.resize((right - left, bottom - top), Image.Resampling.NEAREST, (0, 0, columns, rows))
        self._picture.paste(stretched, (left, top))

    def colour_bar(self, beside: Box, colours: str, highest: float, label: str) -> None:
        box = Box(beside.left + beside.width + 0.2, beside.top + 0.15 * beside.height, 0.18, 0.7 * beside.height)
        self.fill(box, coloured(np.linspace(1, 0, 256)[:, None], colours))
        axes = self.panel(box)
        axes.set(xticks=[], ylim=(0, highest))
        axes.yaxis.tick_right()
        self.text(box.left + 0.7, box.top + box.height / 2, label, rotation=90)

    def copy(self, source: Box, target: Box) -> None:
        """Show the lines and the text of one box in another, without drawing them again."""
        self._copies.append((source, target))

    def limit_palette(self, colours: str) -> None:
        """Use only this colour map, its shades under lines, and greys: one byte a pixel is saved six times as fast."""
        ramps = [
            light * matplotlib.colormaps[colours](np.linspace(0, 1, steps))[:, :3]
            for light, steps in ((1, 128), (0.85, 48), (0.6, 32), (0.3, 16))
        ]
        greys = np.linspace((0, 0, 0), (1, 1, 1), 32)
        self._palette = Image.new("P", (1, 1))
        self._palette.putpalette((255 * np.concatenate([*ramps, greys])).astype(np.uint8).tobytes())

    def save(self, path: Path) -> None:
        self._canvas.draw()
        ink = Image.fromarray(np.asarray(self._canvas.buffer_rgba()))
        self._picture.paste(ink, mask=ink)
        for source, target in self._copies:
            part = ink.crop(self._pixels(source))
            self._picture.paste(part, self._pixels(target)[:2], part)
        notes = PngInfo()
        notes.add_text("Title", self._title)
        picture = self._picture
        if self._palette:
            picture = picture.quantize(palette=self._palette, dither=Image.Dither.NONE)
        if self.source:
            notes.add_text(SOURCE, source_note(picture, self.source))
        picture.save(path, "png", pnginfo=notes, dpi=(self._dpi, self._dpi), compress_level=1)

    def _pixels(self, box: Box) -> tuple[int, int, int, int]:
        # Half a pixel always rounds up, so that a box keeps its place in a copy.
        left, top, width, height = (round(inches * self._dpi + 1e-6) for inches in box.moved(0, self._head))
        return left, top, left + width, top + height


def coloured(shares: np.ndarray, colours: str) -> Image.Image:
    """Return a picture with a pixel for each value from 0 to 1, on the named colour map. A missing value is grey."""
    steps = np.where(np.isnan(shares), 255, (254 * shares.clip(0, 1)).round())
    cells = Image.fromarray(steps.astype(np.uint8))
    palette = matplotlib.colormaps[colours](np.linspace(0, 1, 255), bytes=True)[:, :3]
    cells.putpalette(palette.tobytes() + bytes([217] * 3))
    return cells


def widest(labels: Iterable[str]) -> float:
    """Return the widest label's width in inches, at the usual size, with slack: letters grow when fitted to pixels."""
    with _fixed_style():
        font = FontProperties()
        points = max(text_to_path.get_text_width_height_descent(label, font, False)[0] for label in labels)
    return 1.05 * points / POINTS_PER_INCH


@contextmanager
def saved_sheet(path: Path, title: str, width: float, height: float, dpi: int = 100) -> Iterator[Sheet]:
    with _fixed_style():
        yield (sheet := Sheet(title, width, height, dpi))
        sheet.save(path)


@contextmanager
def _fixed_style() -> Iterator[None]:
    """Apply our style during the block, so that the user's matplotlibrc has no effect."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A name in another script shows as boxes.
        yield
