"""Styled lines on standard output. They are plain without a terminal, and have no colour under NO_COLOR."""

from collections.abc import Iterable

import rich.console
from rich.text import Text

from tazza_gate.system import text

Line = tuple[str, str]  # its text and its style


class Console(rich.console.Console):
    def __init__(self) -> None:
        super().__init__(soft_wrap=True)  # a long name runs on, so that it can be copied and searched for

    def show(self, lines: Iterable[Line]) -> None:
        for content, style in lines:
            encodable = content.encode(self.encoding, "backslashreplace").decode(self.encoding)
            self.print(Text(text.escape_workflow_commands(encodable).rstrip(), style))

    def on_broken_pipe(self) -> None:
        """Raise, where rich would exit with 1, which here means a regression."""
        raise BrokenPipeError


def show_plain(lines: Iterable[str]) -> None:
    """Print lines that hold users' text, without styles."""
    Console().show((text.line(line), "") for line in lines)
