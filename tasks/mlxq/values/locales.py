"""What Babel knows of the order and the marks that each locale gives numbers and dates."""

import functools

from babel import Locale, UnknownLocaleError


@functools.lru_cache(maxsize=64)
def locale_of(name: str) -> Locale:
    """Return a locale that is named as in `de_DE`, `de-DE` or `de`. Raises `ValueError`."""
    try:
        return Locale.parse(name.replace("-", "_"))
    except (ValueError, UnknownLocaleError):
        raise ValueError("there is no such locale; name one as in de_DE or en_US") from None


def language_of(name: str | None) -> str | None:
    return locale_of(name).language if name else None


@functools.lru_cache(maxsize=64)
def decimal_mark(name: str) -> str:
    return str(locale_of(name).number_symbols["latn"]["decimal"])


@functools.lru_cache(maxsize=64)
def date_order(name: str) -> str:
    """Return the order of a short date's parts, such as "dmy"."""
    pattern = locale_of(name).date_formats["short"].pattern.lower()
    return "".join(sorted("dmy", key=pattern.find))
