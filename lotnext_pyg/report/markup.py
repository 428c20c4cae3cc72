"""A table of text as Markdown or LaTeX, in which no cell can act as markup."""

import re
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]  # the first is the header, and the first column is labels
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # or a row that begins with it would be read as the last line break's option
    "]": "{]}",
    "*": "{*}",
} | {character: "\\" + character for character in "&%$#_{}"}


def markdown_text(text: str) -> str:
    """Text on one line, with whatever Markdown would act on escaped."""
    return re.sub(r"[\\`*_<>|&~$!]|(?<=\])[(\[]", r"\\\g<0>", " ".join(text.split()))


def latex_text(text: str) -> str:
    """Text on one line, with whatever LaTeX would act on escaped."""
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def markdown_table(rows: Rows) -> str:
    """The rows as a Markdown table, with the figures aligned to the right."""
    header, *body = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in rows)
    return "\n".join([header, "|---|" + "---:|" * (len(rows[0]) - 1), *body])


def latex_table(rows: Rows, caption: str) -> str:
    """Needs the booktabs package."""
    header, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in rows)
    lines = [r"\begin{table}", r"\centering\small", rf"\caption{{{latex_text(caption)}}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"])
