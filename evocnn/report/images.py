"""Encoding of figures and samples as data URIs.

Figures contain no user-supplied text: matplotlib parses `$` as math, and lacks many Unicode glyphs.
"""

import io
from base64 import b64encode
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

P = ParamSpec("P")

TEXT_COLOR, MUTED_COLOR, BORDER_COLOR, ACCENT_COLOR = "#1c2430", "#5d6878", "#dde2e9", "#0b6e75"
RUNG_COLORS = ("#a4afbf", "#5b9bd5", "#e0a030", "#c8402f")

STYLE = {
    "font.size": 9,
    "text.color": TEXT_COLOR,
    "axes.labelcolor": MUTED_COLOR,
    "axes.edgecolor": BORDER_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#eef1f5",
    "xtick.color": BORDER_COLOR,
    "ytick.color": BORDER_COLOR,
    "xtick.labelcolor": MUTED_COLOR,
    "ytick.labelcolor": MUTED_COLOR,
    "legend.frameon": False,
    "legend.handletextpad": 0.3,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.4,
    "svg.hashsalt": "evocnn",
}

MAX_THUMBNAIL_PIXELS = 256


def render_svg(
    width: float = 4.4, height: float = 3.0
) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, str]]:
    """Decorate a function that plots on axes, so that it returns the figure as a data URI."""

    def decorate(plot: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
        @wraps(plot)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> str:
            # The caller's rcParams are ignored here, and restored afterwards.
            with matplotlib.style.context(STYLE, after_reset=True):
                figure = Figure((width, height), layout="constrained")
                plot(figure.subplots(), *args, **kwargs)
                figure.savefig(file := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None})
            return _encode_data_uri("svg+xml", file)

        return wrapper

    return decorate


def encode_samples(x: np.ndarray, kind: str) -> list[str]:
    """Return a data URI for each sample of the NHWC batch `x`."""
    if kind == "signal":
        return [_plot_signal(sample[0]) for sample in x]
    if x.shape[3] != 3:
        x = x[..., 0] if x.shape[3] == 1 else x.mean(axis=3)
    if x.dtype != np.uint8 or x.max() < 128:
        low, high = np.quantile(x, (0.001, 0.999))
        x = (255 * np.clip((x - low) / max(high - low, 1e-30), 0, 1)).astype(np.uint8)
    if kind == "sound":
        x = matplotlib.colormaps["magma"](x[:, ::-1], bytes=True)
    return list(map(_encode_png, x))


@render_svg(1.6, 1.6)
def _plot_signal(axes: Axes, values: np.ndarray) -> None:
    axes.set_prop_cycle(color=[ACCENT_COLOR, *RUNG_COLORS[::-1]])
    axes.plot(values[:, :8], linewidth=0.8)
    axes.axis("off")


def _encode_png(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((MAX_THUMBNAIL_PIXELS, MAX_THUMBNAIL_PIXELS))
    image.save(file := io.BytesIO(), "png")
    return _encode_data_uri("png", file)


def _encode_data_uri(subtype: str, file: io.BytesIO) -> str:
    return f"data:image/{subtype};base64,{b64encode(file.getvalue()).decode()}"
