"""A history as one page that needs no other file and no network."""

from tazza_gate.dashboard.commits import subjects
from tazza_gate.dashboard.names import title
from tazza_gate.dashboard.render import is_page, page
from tazza_gate.dashboard.variants import Comparison

__all__ = ["Comparison", "is_page", "page", "subjects", "title"]
