"""A Document as a LaTeX fragment to ``\\input``."""

import re
from collections.abc import Iterator

from energy_profiler.render.backends.fit import Strip, fit
from energy_profiler.render.document import (
    Document,
    Facts,
    Heading,
    Notes,
    Remark,
    Table,
    TextBlock,
    cell_text,
    text_blocks,
)
from energy_profiler.render.text import printable

_PREAMBLE = r"% Needs \usepackage{booktabs,longtable}"
_PAGE_WIDTH = 72  # characters of \footnotesize across the article class's text block
_PAGE_ROWS = 40  # longtable breaks across pages but fails in two columns, so it is kept for longer tables

_ESCAPES = (
    {char: "\\" + char for char in "#$%&_{}"}
    # Braces keep these from being read as an argument of \\ or \item, or as half a ligature.
    | {char: f"{{{char}}}" for char in "[]*"}
    | {
        "-": "-{}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "µ": r"\textmu{}",
        "×": r"\texttimes{}",
        "…": r"\dots{}",
        "—": "---",
        "–": "--",
        "−": "$-$",
    }
)
# The last class is all that pdfLaTeX cannot set in its default fonts.
_SPECIAL = re.compile(r"""[#$%&_{}\[\]*\\~^`"<>|×]|-(?=-)|[^ -~À-ÏÑ-Ýß-ïñ-ýÿ]""")


def write(document: Document) -> str:
    return "\n\n".join([_PREAMBLE, *("\n".join(_lines(block)) for block in text_blocks(document))]) + "\n"


def _lines(block: TextBlock) -> Iterator[str]:
    match block:
        case Heading():
            yield rf"\subsection*{{{_escape(block.text)}}}"
        case Facts():
            yield r"\begin{description}\raggedright\setlength{\itemsep}{0pt}"
            for fact in block.items:
                yield rf"\item[{_escape(fact.label)}] {_bold(_escape(fact.text), fact.alarming)}"
            yield r"\end{description}"
        case Table():
            for strips in fit(block, _PAGE_WIDTH, lambda cell: printable(cell_text(cell))):
                yield from _table(strips, block.highlight)
        case Remark():
            yield rf"\noindent {_escape(block.text)}"
        case Notes():
            yield rf"\subsubsection*{{{_escape(block.title)}}}"
            yield r"\begin{itemize}\raggedright\setlength{\itemsep}{0pt}"
            yield from (rf"\item {_escape(item)}" for item in block.items)
            yield r"\end{itemize}"


def _table(strips: list[Strip], highlight: int | None) -> Iterator[str]:
    header, *rows = zip(*(map(_escape, strip.texts) for strip in strips), strict=True)
    environment = "longtable" if len(rows) > _PAGE_ROWS else "tabular"
    alignment = "".join("r" if strip.column.numeric else "l" for strip in strips)
    yield r"\begin{center}\footnotesize\setlength{\tabcolsep}{4pt}"
    yield rf"\begin{{{environment}}}{{{alignment}}}"
    yield r"\toprule"
    yield " & ".join(header) + r" \\"
    yield r"\midrule\endhead" if environment == "longtable" else r"\midrule"
    for index, row in enumerate(rows):
        yield " & ".join(_bold(text, index == highlight) for text in row) + r" \\"
    yield r"\bottomrule"
    yield rf"\end{{{environment}}}"
    yield r"\end{center}"


def _escape(text: str) -> str:
    return _SPECIAL.sub(lambda found: _ESCAPES.get(found[0]) or f"(U+{ord(found[0]):04X})", printable(text))


def _bold(text: str, wanted: bool) -> str:
    return rf"\textbf{{{text}}}" if wanted else text
