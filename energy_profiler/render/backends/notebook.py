"""A Document as an HTML fragment for a notebook."""

from energy_profiler.render.backends import html_text
from energy_profiler.render.document import Document, text_blocks


def write(document: Document) -> str:
    content = "\n".join(html_text.block(block, level=4) for block in text_blocks(document))
    # The classes stop MathJax from typesetting a name with dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">\n{content}\n</div>\n'
