"""The report as one page that needs no other file, no network and no script."""

from importlib.resources import files
from typing import TYPE_CHECKING

from tazza_gate.report import wording
from tazza_gate.report.plot import Axis
from tazza_gate.result import COMPARED, Result
from tazza_gate.system import text

if TYPE_CHECKING:
    import jinja2


def environment() -> "jinja2.Environment":
    """For every page: text is escaped, and a misspelt name is an error."""
    import jinja2

    return jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def render(result: Result) -> str:
    template = environment().from_string(files("tazza_gate.report").joinpath("page.html").read_text(encoding="utf-8"))
    compared = wording.ordered(result, *COMPARED)
    return template.render(result=result, compared=compared, axis=Axis.fitting(compared), wording=wording, text=text)
