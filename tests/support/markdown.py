"""The project's Markdown pages, taken apart: code blocks, command lines, links and anchors."""

import re
import shlex
from functools import cache
from pathlib import Path
from string import Template

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "src/**/*.md")
    for path in sorted(ROOT.glob(pattern))
]
_VARIABLE = re.compile(r'^(\w+)="([^"]*)"$', re.MULTILINE)
_OPTIONAL = re.compile(r"\[(--[^]]*)]")  # such as [--json] and [--this | --that]


def read_page(page):
    return (ROOT / page).read_text("utf-8")


@cache
def _tokens(page):
    parsed = MarkdownIt().enable("table").parse(read_page(page))
    return [token for outer in parsed for token in (outer, *(outer.children or ()))]


def get_code_blocks(page):
    """Each code block's language and content."""
    return [(token.info, token.content) for token in _tokens(page) if token.type in ("fence", "code_block")]


def get_code(page, language):
    return "".join(content for block_language, content in get_code_blocks(page) if block_language == language)


def iter_shell_commands(page):
    """The words of each line. One with optional parts comes with the first of each choice, and with the last."""
    script = get_code(page, "sh").replace("\\\n", " ")
    variables = {name: " ".join(value.split()) for name, value in _VARIABLE.findall(script)}
    for line in Template(_VARIABLE.sub("", script)).safe_substitute(variables).splitlines():
        for form in dict.fromkeys(_chosen(line, choice) for choice in (0, -1)):
            if words := shlex.split(form, comments=True):
                yield words


def _chosen(line, choice):
    return _OPTIONAL.sub(lambda part: part[1].split("|")[choice], line)


def get_inline_commands(page):
    """The words of each `grcnn ...` within a sentence or a table."""
    quoted = (token.content for token in _tokens(page) if token.type == "code_inline")
    return [shlex.split(text) for text in quoted if re.match("grcnn [a-z]", text)]


def get_links(page):
    return [target for token in _tokens(page) if (target := token.attrGet("href") or token.attrGet("src"))]


def get_anchors(page):
    """As GitHub makes them from the headings."""
    tokens = _tokens(page)
    headings = (tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
