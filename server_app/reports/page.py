"""The elements of a self-contained HTML page. Every `str` argument is escaped; Markup is inserted as it is."""

import base64
import io
from collections.abc import Iterable
from typing import TYPE_CHECKING

from markupsafe import Markup

from server_app.output.directory import CONFIG_FILE, OutputDirectory
from server_app.reports.templates import render_template

if TYPE_CHECKING:  # a sensing run does not load Matplotlib
    from matplotlib.figure import Figure

_DOCUMENT_TEMPLATE = """\
<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{{ title }}</title><style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem }
img { width: 100% }
table { border-collapse: collapse; margin-bottom: 1.2rem }
th, td { padding: .2rem 1.6rem .2rem 0; text-align: left; border-bottom: 1px solid #dde2e8 }
table:has(th:nth-child(12)) :is(th, td) { font-size: 13px; padding-right: 1rem }
.wide { overflow-x: auto }
.wide th, .wide td { font-size: 13px; padding-right: 1rem; vertical-align: bottom; font-variant-numeric: tabular-nums }
.wide td { white-space: pre }
.wide td:first-child { white-space: pre-wrap; min-width: 12rem }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)); gap: 1rem }
.key { font-size: 13px; text-align: center; padding-left: 10%; word-spacing: .2em }
details { margin-top: 1.5rem }
pre { background: #f3f5f7; padding: 1rem; overflow-x: auto }
</style><h1>{{ title }}</h1>
{% for section in sections %}
{{ section }}
{% endfor %}
</html>

"""

_TABLE_TEMPLATE = """\
<table>
<tr>{% for heading in header %}<th>{{ heading }}</th>{% endfor %}</tr>
{% for row in rows %}
<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}
</table>
"""


def render_document(title: str, sections: Iterable[Markup], directory: OutputDirectory | None = None) -> bytes:
    """Return a complete page as UTF-8.

    Args:
        directory: If given, the page ends with its config.yaml.
    """
    sections = list(sections)
    if directory:
        config_text = (directory.path / CONFIG_FILE).read_text(encoding="utf-8")
        sections.append(render_details(CONFIG_FILE, render_template("<pre>{{ text }}</pre>", text=config_text)))
    return render_template(_DOCUMENT_TEMPLATE, title=title, sections=sections).encode()


def render_heading(text: str, level: int = 2) -> Markup:
    return render_template("<h{{ level }}>{{ text }}</h{{ level }}>", text=text, level=level)


def render_paragraph(text: str) -> Markup:
    return render_template("<p>{{ text }}</p>", text=text)


def render_table(header: Iterable[str], rows: Iterable[Iterable[object]], wide: bool = False) -> Markup:
    """Render a table.

    Args:
        wide: Use a smaller font and scroll horizontally, for a table with many columns.
    """
    table = render_template(_TABLE_TEMPLATE, header=header, rows=rows)
    return render_template('<div class="wide">{{ table }}</div>', table=table) if wide else table


def render_details(title: str, content: Markup) -> Markup:
    """Render `content` collapsed under `title`."""
    template = "<details><summary>{{ title }}</summary>{{ content }}</details>"
    return render_template(template, title=title, content=content)


def render_grid(items: Iterable[Markup]) -> Markup:
    """Arrange `items` in as many columns as fit."""
    return render_template('<div class="figures">{{ content }}</div>', content=Markup().join(items))


def render_swatch(colour: str, name: str) -> Markup:
    """Render one legend entry."""
    return render_template('<span style="color: {{ colour }}">■</span>&nbsp;{{ name }}', colour=colour, name=name)


def render_legend(entries: Iterable[tuple[str, str]]) -> Markup:
    """Render a swatch for each pair of colour and name."""
    return Markup(" ").join(render_swatch(colour, name) for colour, name in entries)


def render_figure(figure: "Figure", description: str, dpi: int = 130) -> Markup:
    """Embed `figure` as a PNG image, with `description` as its alternative text."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=dpi, metadata={"Software": None})
    template = '<img alt="{{ description }}" src="{{ uri }}">'
    return render_template(template, description=description, uri=encode_png_uri(png))


def encode_png_uri(png: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
