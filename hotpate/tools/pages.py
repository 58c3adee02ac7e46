"""Self-contained HTML pages, and the figures in them."""

import base64
import io
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure


def new_figure(width: float, height: float, warning: str | None) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    if warning:
        figure.suptitle(warning, color="#b00020", fontsize=9, fontweight="bold")
    return figure


def image(figure: Figure, kind: str, warning: str | None) -> bytes:
    """Renders a figure as png or svg. The warning is also in the metadata, for text searches."""
    buffer = io.BytesIO()
    metadata = {"Description": warning or "hotpate", **({"Date": None} if kind == "svg" else {})}
    with rc_context({"svg.hashsalt": "hotpate"}):
        figure.savefig(buffer, format=kind, dpi=130, metadata=metadata)
    return buffer.getvalue()


def render(name: str, **values: Any) -> bytes:
    """Fills in a template, escaping every value. The filter `embedded` makes an SVG a data URL."""
    pages = Environment(
        loader=FunctionLoader(lambda file: (files("hotpate") / "data" / file).read_text("utf-8")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["embedded"] = lambda svg: (
        "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    )
    return pages.get_template(name).render(**values).encode(errors="backslashreplace")
