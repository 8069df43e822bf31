"""A manual page as Markdown, and the pieces of Markdown that several kinds of page need."""

from collections.abc import Iterable
from dataclasses import dataclass


class SourceError(Exception):
    """A mistake in what the pages are made from."""


@dataclass
class Page:
    name: str
    section: int
    summary: str
    body: str

    def __str__(self) -> str:
        return f"{self.name}({self.section})"


def fenced(code: str) -> str:
    return f"```\n{code}\n```"


def definitions(rows: Iterable[tuple[str, str]]) -> str:
    cells = ([cell.replace("|", r"\|") for cell in row] for row in [("", ""), ("-", "-"), *rows])
    return "\n".join(f"| {term} | {text} |" for term, text in cells)


def sections(*parts: tuple[str, str]) -> str:
    """Joins pairs of a heading and its text, and leaves out those with no text."""
    return "".join(f"## {heading}\n\n{text}\n\n" for heading, text in parts if text)


def sentence(text: str) -> str:
    """Text from a table or a comment as a sentence. A name at its start keeps its case."""
    first = text.split()[0].rstrip(",;:")
    if first.replace("'", "").isalpha() and first.islower() and first != "rsocket":
        text = text[0].upper() + text[1:]
    return text if text.endswith(".") else text + "."
