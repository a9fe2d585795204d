"""Matches patterns as ECMAScript does in its Unicode mode, which is what JSON Schema specifies.

Real schemas also use a few forms from Python and from older ECMAScript. `strict` rewrites those,
and both the grammar and the validator read its result. Python's `regex` reads whatever is left.
"""

import functools
import re
from collections.abc import Callable

import regex
import regress

_LEADING_FLAGS = re.compile(r"\(\?([ims]+)\)")
_ESCAPE = r"\\[pPu]\{[^}]*\}|\\[pP]\w|\\."
_PART = re.compile(
    rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\(\?P<|\{{(?:\d+|\d*,\d*)\}}|[{{}}\]]", re.DOTALL
)
_PART_OF_CLASS = re.compile(rf"(?P<dash>-)?(?P<escape>{_ESCAPE})(?P<last>-)?", re.DOTALL)
_POSIX_CLASS = re.compile(r"\[[^\]]*\[:\^?[a-z]+:\]")
_RESPELLED = {
    "(?P<": "(?<",
    **{r"\A": "^", r"\Z": "$", r"\z": "$"},
    **{mark: f"\\{mark}" for mark in "{}]"},
}


def search(pattern: str, text: str) -> bool:
    return compile(pattern)(text)


@functools.lru_cache(maxsize=512)
def compile(pattern: str, is_whole: bool = False) -> Callable[[str], bool]:
    """Return a test of whether a text holds a match. Raises `ValueError` for a wrong pattern.

    With `is_whole`, all of the text must match, and a dot matches a line break too.
    """
    if found := strict(pattern):
        source, flags = found
        compiled = (
            regress.Regex(rf"(?<![^])(?:{source})(?![^])", f"su{flags.replace('s', '')}")
            if is_whole
            else regress.Regex(source, f"u{flags}")
        )
        return lambda text: compiled.find(text) is not None
    try:
        other = regex.compile(pattern, regex.DOTALL * is_whole)
    except regex.error as error:
        raise ValueError(str(error)) from None
    return lambda text: bool((other.fullmatch if is_whole else other.search)(text))


@functools.lru_cache(maxsize=512)
def strict(pattern: str) -> tuple[str, str] | None:
    """Return a pattern in strict ECMAScript, and its flags, or None if it is in another dialect."""
    flags = _LEADING_FLAGS.match(pattern)
    source = _PART.sub(_strict_part, pattern[flags.end() if flags else 0 :])
    try:
        regress.Regex(source, "u")
    except (regress.RegressError, UnicodeEncodeError):
        return None
    return None if _POSIX_CLASS.search(pattern) else (source, flags[1] if flags else "")


def _strict_part(match: re.Match[str]) -> str:
    part = match[0]
    if part in _RESPELLED:
        return _RESPELLED[part]
    if part.startswith("["):
        return _PART_OF_CLASS.sub(_strict_in_class, part)
    return _strict_escape(part) if part.startswith("\\") else part.replace("{,", "{0,")


def _strict_in_class(match: re.Match[str]) -> str:
    """Beside a set such as \\w, a dash cannot make a range, so it stands for itself."""
    dash = r"\-" if match["escape"][1] in "dDwWsSpP" else "-"
    return dash * bool(match["dash"]) + _strict_escape(match["escape"]) + dash * bool(match["last"])


def _strict_escape(escape: str) -> str:
    if len(escape) == 3 and escape[1] in "pP":
        return f"{escape[:2]}{{{escape[2]}}}"
    is_mark = len(escape) == 2 and not (escape[1].isascii() and escape[1].isalnum())
    return f"\\u{{{ord(escape[1]):x}}}" if is_mark else escape
