"""Tells from a model's source whether it reads a value only to check it: to assert, raise, warn or log."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType, FrameType

from energy_profiler.capture import private

_REPORTS = frozenset({"print", "warn", "warning", "warning_once", "debug", "info", "error", "critical", "log"})

Site = tuple[CodeType, int]  # a line of the model's code


def current_site() -> tuple[Site, bool]:
    """The line that is reading a value now, and whether it is only a check."""
    frames = [frame for frame in takewhile(_is_in_pass, _stack()) if not _is_plumbing(frame)]
    if not frames:
        return (current_site.__code__, 0), False
    site = frames[0].f_code, frames[0].f_lineno
    is_check = site[1] in _lines(site[0])[0]
    # An exception that the model catches is a branch like any other. PyTorch's own handlers raise it again.
    own = (frame for frame in frames if not _module(frame).startswith("torch."))
    return site, is_check and not any(frame.f_lineno in _lines(frame.f_code)[1] for frame in own)


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_in_pass(frame: FrameType) -> bool:
    return _module(frame) != f"{__package__}.forward"


def _is_plumbing(frame: FrameType) -> bool:
    return _module(frame).startswith(f"{__package__}.") or _module(frame) in private.TENSOR_METHOD_MODULES


@lru_cache(maxsize=1024)
def _lines(code: CodeType) -> tuple[set[int], set[int]]:
    """A function's lines that are checks, and those whose exceptions it catches. Without its source, none are."""
    checks: set[int] = set()
    caught: set[int] = set()
    try:
        lines, first = inspect.getsourcelines(code)
        header = "if True:\n" if lines[0][0].isspace() else "\n"
        tree = ast.increment_lineno(ast.parse(header + "".join(lines)), first - 2)
    except (OSError, SyntaxError):
        return checks, caught
    if code.co_name.startswith("<"):  # a lambda or comprehension comes with the statement around it
        return checks, caught
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert) and not _assigns(node):
            checks.update(_span(node))
        elif isinstance(node, ast.If) and not _assigns(node.test):
            sides = (node.body, node.orelse)
            if all(_only_reports(statement) for side in sides for statement in side):
                checks.update(_span(node))
            elif any(map(_raises, sides)):
                checks.update(_span(node.test))
        elif isinstance(node, ast.Try) and not all(_raises(handler.body) for handler in node.handlers):
            caught.update(*map(_span, node.body))
        elif isinstance(node, ast.With) and any("suppress" in ast.unparse(item) for item in node.items):
            caught.update(_span(node))
    return checks, caught


def _span(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _assigns(node: ast.AST) -> bool:
    return any(isinstance(part, ast.NamedExpr) for part in ast.walk(node))


def _raises(block: list[ast.stmt]) -> bool:
    leaves = any(isinstance(part, ast.Return | ast.Break | ast.Continue) for line in block for part in ast.walk(line))
    return bool(block) and isinstance(block[-1], ast.Raise) and not leaves


def _only_reports(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return name in _REPORTS
    return isinstance(statement, ast.Raise | ast.Pass)
