"""What the notebooks share. It belongs to the course, and is no part of Tilewright's interface."""

from .checking import exercise, expecting
from .pictures import draw_swimlane, draw_tiles
from .timing import microseconds

__all__ = ["draw_swimlane", "draw_tiles", "exercise", "expecting", "microseconds"]
