"""One HTML file that holds the viewer and its data, and needs no network."""

from __future__ import annotations

import base64
import html
import json
import os
import string
import sys
import webbrowser
from importlib import resources
from pathlib import Path

from .documents import Documents

_NOTEBOOK_HEIGHT = 680


def render(documents: Documents, title: str) -> str:
    viewer = resources.files(__package__) / "viewer"
    files = {file.name: file.read_bytes() for file in sorted(viewer.iterdir(), key=str) if file.is_file()}
    # An import map lets the modules import each other by name, with no bundler.
    modules = {
        name: f"data:text/javascript;base64,{base64.b64encode(code).decode()}"
        for name, code in files.items()
        if name.endswith(".js")
    }
    data = json.dumps({"title": title, **documents._asdict()}, separators=(",", ":"))
    return string.Template(files["page.html"].decode()).substitute(
        title=html.escape(title),
        styles="".join(code.decode() for name, code in files.items() if name.endswith(".css")),
        modules=json.dumps({"imports": modules}),
        data=data.replace("<", "\\u003c"),  # No text of the user's can then end the script element.
    )


def as_frame(page: str) -> str:
    """For a notebook, whose styles and scripts must not mix with the viewer's."""
    style = f"width: 100%; height: {_NOTEBOOK_HEIGHT}px; border: 1px solid #8884; border-radius: 8px"
    attributes = f'title="Tilewright Toolkit" sandbox="allow-scripts" style="{style}"'
    return f'<iframe {attributes} srcdoc="{html.escape(page)}"></iframe>'


def open_in_browser(path: Path) -> bool:
    """With no display, Python would start a text browser, which cannot show the page."""
    can_show = sys.platform != "linux" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    return can_show and webbrowser.open(path.absolute().as_uri())
