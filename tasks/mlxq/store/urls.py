"""Checks the URL of a Redis, or of the Sentinels in front of one, and spells it as Celery needs."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from kombu.utils.url import maybe_sanitize_url

from mlxq.errors import SetupError

SENTINEL_SECONDS = 2

_URL = re.compile(
    r"(?P<scheme>rediss?|sentinel)://(?P<login>[^/?#]*@)?"
    r"(?P<address>([\w.-]*|\[[\da-fA-F:]+\])(:(?P<port>\d{1,5}))?)(/(?P<db>\d*)/?)?(\?[^#]*)?"
)
# Celery's broker and its result backend read any other option differently.
_OPTIONS = {
    "redis": set(),
    "rediss": {"ssl_cert_reqs", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile"},
    "sentinel": {"master_name", "sentinel_password"},
}


def checked(
    url: Any, what: str, tls_settings: Any, transport: dict[str, Any], is_broker: bool
) -> tuple[str, dict[str, Any]]:
    """Return the URL and the transport options for Celery. `what` names the URL in an error."""
    if isinstance(url, list | tuple):
        url = ";".join(map(str, url))
    is_sentinel = str(url).startswith("sentinel:")
    parts = re.split(r";(?=\w+://)", url.rstrip(";")) if is_sentinel else [url]
    matches, queries = zip(*(_parsed(part, what) for part in parts), strict=True)
    options = {name: value for query in queries for name, value in query.items()}
    if is_sentinel:
        return _sentinels(matches, what, is_broker), _sentinel_options(options, what, transport)
    if url.startswith("rediss:") and (options or not tls_settings):
        # Left to itself, kombu would accept any certificate.
        demand = options.get("ssl_cert_reqs", "required").removeprefix("CERT_").lower()
        if demand not in ("required", "optional", "none"):
            raise SetupError(f"{what}: ssl_cert_reqs must be required, optional or none")
        options["ssl_cert_reqs"] = demand
    address: str = url.partition("?")[0]
    address = address if address.endswith("://") else address.rstrip("/")
    return f"{address}?{urlencode(options)}" if options else address, transport


def without_secrets(url: str) -> str:
    parts = re.split(r";(?=sentinel://)", url.partition("?")[0])
    return ";".join(map(maybe_sanitize_url, parts))


def _parsed(url: Any, what: str) -> tuple[re.Match[str], dict[str, str]]:
    # No message quotes the URL: in a malformed one the password cannot be found and hidden.
    match = _URL.fullmatch(url) if isinstance(url, str) else None
    try:
        options = dict(parse_qsl(urlsplit(url).query)) if match else {}
    except ValueError:
        match = None
    if not match or int(match["port"] or 0) > 65535 or options.keys() - _OPTIONS[match["scheme"]]:
        raise SetupError(
            f"{what} must look like redis://localhost:6379/0, redis://:PASSWORD@host:6379/0, "
            "sentinel://host:26379/0;sentinel://other:26379/0?master_name=NAME or, for TLS, "
            f"rediss://host:6379/0 with no options but {', '.join(sorted(_OPTIONS['rediss']))}"
        )
    return match, options


def _sentinels(matches: tuple[re.Match[str], ...], what: str, is_broker: bool) -> str:
    """kombu reads the login from whichever address it tries, and the backend from the first.

    Celery hides only the first password of a result backend's URL, so the others are left out.
    """
    logins, databases = ({m[part] for m in matches if m[part]} for part in ("login", "db"))
    if len(logins) > 1 or len(databases) > 1 or {m["scheme"] for m in matches} != {"sentinel"}:
        raise SetupError(f"{what}: each address must be a sentinel://, with one login and database")
    login, database = min(logins, default=""), min(databases, default="0")
    return ";".join(
        f"sentinel://{login if is_broker or not place else ''}{match['address']}"
        f"{'' if match['port'] else ':26379'}/{database}"
        for place, match in enumerate(matches)
    )


def _sentinel_options(query: dict[str, str], what: str, given: dict[str, Any]) -> dict[str, Any]:
    if not (name := query.get("master_name") or given.get("master_name")):
        advice = "end it with ?master_name=NAME, or set that in the app's transport options"
        raise SetupError(f"{what} names Sentinels, but not their master: {advice}")
    timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), SENTINEL_SECONDS)
    login = {"password": query["sentinel_password"]} if "sentinel_password" in query else {}
    own = timeouts | (given.get("sentinel_kwargs") or {}) | login
    return {**given, "master_name": name, "sentinel_kwargs": own}
