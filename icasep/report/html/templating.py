"""Rendering of the Jinja templates in `web/`, with their styles and scripts inlined."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

TEMPLATE_DIRECTORY = Path(__file__).with_name("web")


def render_template(template_name: str, **context: Any) -> bytes:
    """Render a template as UTF-8. It can call `inline_files` to include assets unescaped."""
    environment = Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = environment.get_template(template_name).render(context, inline_files=_inline_files)
    return html.encode("utf-8", "backslashreplace")


def encode_data_url(media_type: str, content: bytes) -> str:
    return Markup(f"data:{media_type};base64,{base64.b64encode(content).decode()}")


def _inline_files(*filenames: str) -> Markup:
    return Markup("\n".join((TEMPLATE_DIRECTORY / filename).read_text("utf-8") for filename in filenames))
