"""Templates, in which every value is escaped, and pictures inside a page."""

import base64
import html
import io
from pathlib import Path
from typing import Any

from PIL import Image

MOST_CLASSES = 30  # in a table; the hardest are shown


def render(template: str, **values: Any) -> str:
    import jinja2

    loader = jinja2.PackageLoader("wsms_keras", "report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(template).render(**values)


def write(path: Path, page: str) -> None:
    """A file's name may hold bytes that are not UTF-8."""
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


def framed(page: str) -> str:
    """For a notebook, where the page's style must not leak."""
    style = "width: 100%; height: 44rem; border: 0; background: white"
    return f'<iframe sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def picture_uri(picture: Image.Image, kind: str = "jpeg") -> str:
    picture.save(content := io.BytesIO(), kind, quality=85)
    return uri(content.getvalue(), kind)


def uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
