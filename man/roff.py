"""Turns the Markdown of docs/ and of this folder into the man(7) language."""

import re
import textwrap
from collections.abc import Iterator

INLINE = re.compile(
    r"`(?P<code>[^`]+)`"
    r"|\*\*(?P<strong>.+?)\*\*"
    r"|(?<![\w@])@(?P<argument>\w+|\.\.\.)"
    r"|(?P<page>\b[a-z][\w.-]*)(?P<section>\(\d?\))"
    r"|(?P<constant>\b(?:[A-Z][A-Z0-9]*_[A-Z0-9_]+|E[A-Z]{3,}|NULL)\b)"
    r"|(?P<option>(?<![\w-])--?[A-Za-z][\w-]*)"
)


def escape(text: str) -> str:
    text = text.replace("\\", r"\e")
    return re.sub(r"[^\0-~]", lambda match: rf"\[u{ord(match[0]):04X}]", text)


def literal(text: str) -> str:
    """Text that must come out as it is typed, so that it can be copied and searched for."""
    glyphs = {"-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", "^": r"\(ha"}
    return escape(text).translate(str.maketrans(glyphs))


def guard(line: str) -> str:
    """Keeps a line of text from being taken for a request."""
    return r"\&" + line if line.startswith((".", "'")) else line


def inline(text: str) -> str:
    text = " ".join(text.split())
    pieces = []
    end = 0
    for match in INLINE.finditer(text):
        pieces.append(escape(text[end : match.start()]))
        end = match.end()
        if match["strong"]:
            pieces.append(rf"\fB{inline(match['strong'])}\fR")
        elif match["argument"]:
            pieces.append(rf"\fI{match['argument']}\fR")
        elif match["page"]:
            pieces.append(rf"\fB{literal(match['page'])}\fR{match['section']}")
        else:
            pieces.append(rf"\fB{literal(match[0].strip('`'))}\fR")
    return guard("".join(pieces) + escape(text[end:]))


def blocks(markdown: str) -> Iterator[str]:
    """Paragraphs, lists, tables and headings. Fenced code is one block, blank lines and all."""
    for index, part in enumerate(re.split(r"^(```.*?^```)$", markdown, flags=re.M | re.S)):
        found = [part] if index % 2 else re.split(r"\n\s*\n", part)
        yield from (block.strip("\n") for block in found if block.strip())


def code(lines: list[str]) -> list[str]:
    return [".EX", *(guard(literal(line.expandtabs().rstrip())) for line in lines), ".EE"]


def table(lines: list[str]) -> Iterator[str]:
    """A list of its rows, which suits any width of terminal."""
    titles, _, *rows = ([cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines)
    labels = ["" if len(titles) == 2 or title in ("", "Meaning") else f"{title}: " for title in titles[1:]]
    for term, *cells in rows:
        yield from (".TP", inline(term.replace(r"\|", "|")) or r"\&")
        texts = [inline(label + cell.replace(r"\|", "|")) for label, cell in zip(labels, cells) if cell]
        yield "\n.br\n".join(texts) or r"\&"


def items(block: str) -> Iterator[str]:
    for marker, text in re.findall(r"^(-|\d+\.) (.*(?:\n +.*)*)", block, flags=re.M):
        yield from (r".IP \(bu 2" if marker == "-" else f".IP {marker} 4", inline(text))


def render(markdown: str) -> str:
    """Headings of the second level become sections, and deeper ones subsections."""
    output: list[str] = []
    for block in blocks(markdown):
        lines = block.splitlines()
        after_heading = bool(output) and output[-1].startswith((".SH", ".SS"))
        paragraph = [] if after_heading else [".PP"]
        if block.startswith("## "):
            output.append(f".SH {block[3:].upper()}")
        elif block.startswith("###"):
            output.append(f".SS {escape(block.lstrip('# ').replace('`', ''))}")
        elif block.startswith("```"):
            output += paragraph + code(textwrap.dedent("\n".join(lines[1:-1])).splitlines())
        elif block.startswith("|"):
            output += table(lines)
        elif re.match(r"(-|1\.) ", block):
            output += items(block)
        else:
            output += paragraph + [inline(block)]
    return "\n".join(output) + "\n"
