"""The Jinja environment of all HTML pages. Templates are Python strings, since a Flower bundle takes no HTML files."""

from functools import cache

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from server_app.reports.escaping import escape_control_characters


def _finalize_value(value: object) -> object:
    return value if isinstance(value, Markup) else escape_control_characters(value)


_ENVIRONMENT = Environment(
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_finalize_value,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["format"] = format  # `value | format(".2f")`, in place of Jinja's printf-style filter


@cache
def _compile_template(source: str) -> Template:
    return _ENVIRONMENT.from_string(source)


def render_template(source: str, **values: object) -> Markup:
    """Render an HTML template. Every value is escaped, unless it is Markup, such as the result of another call."""
    return Markup(_compile_template(source).render(values))
