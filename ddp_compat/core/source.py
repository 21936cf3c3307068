"""Read the source of running code. A file that is gone, or no longer parses, counts as empty."""

import ast
import linecache
import warnings
from typing import List


def text(path: str) -> str:
    """Return the file's text."""
    return "".join(linecache.getlines(path))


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
