"""Fills the HTML templates. Everything that they are given is escaped."""

import base64
from pathlib import Path
from typing import Any

import jinja2


def number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 or value == 0 else f"{value:.4g}"


def _percent(part: float, whole: float = 1) -> str:
    return f"{part / (whole or 1):.1%}"


def _data_url(image: bytes) -> str:
    kind = "png" if image.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(number=number, percent=_percent, data_url=_data_url)


def fill(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
