"""Reads the source of running code, to word a message and never to decide a result.

A file that is gone, or no longer parses, counts as empty.
"""

import ast
import linecache
import warnings
from typing import List

_BLOCKS = (ast.For, ast.While, ast.If)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def lines(path: str) -> List[str]:
    """Return the file's lines."""
    return linecache.getlines(path)


def text(path: str) -> str:
    """Return the file's text."""
    return "".join(lines(path))


def line(path: str, number: int) -> str:
    """Return one line, with its ending."""
    return linecache.getline(path, number)


def nodes(path: str) -> List[ast.AST]:
    """Return every node of the file's syntax tree."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has had its say when it compiled the file
            return list(ast.walk(ast.parse(text(path))))
    except (SyntaxError, ValueError):
        return []


def last_line(node: ast.AST) -> int:
    """Return the last line on which a part of the node starts."""
    return max(getattr(inner, "lineno", 0) for inner in ast.walk(node))


def blocks_around(path: str, number: int) -> List[ast.stmt]:
    """Return the loops and ``if`` statements of a line's function that hold it, innermost first."""
    blocks: List[ast.stmt] = []
    for node in nodes(path):  # outer ones come first
        if isinstance(node, _BLOCKS + _FUNCTIONS) and node.lineno <= number <= last_line(node):
            blocks = [] if isinstance(node, _FUNCTIONS) else [node, *blocks]
    return blocks
