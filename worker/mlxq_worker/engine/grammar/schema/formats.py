"""A pattern for each format, which admits the everyday spellings and nothing that is invalid."""

_YEAR = r"(?!0000)\d{4}"
_FOURS = "(0[48]|[2468][048]|[13579][26])"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = rf"({_YEAR}-{_DAY}|(\d\d{_FOURS}|{_FOURS}00)-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_LOCAL_TIME = rf"{_CLOCK}:[0-5]\d(\.\d{{1,9}})?"
_TIME = f"{_LOCAL_TIME}(Z|[+-]{_CLOCK})"
_COUNT = r"\d{1,9}"
_SPAN = rf"T(?=\d)({_COUNT}H)?({_COUNT}M)?({_COUNT}(\.{_COUNT})?S)?"
_LABEL = "[A-Za-z0-9]+(-[A-Za-z0-9]+)*"
_HYPHENATED = _LABEL.replace("(-", "(-+")
_HOST = rf"{_LABEL}(\.{_LABEL})*"
_ATOM = "[A-Za-z0-9_+'-]+"
_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HEX = "[0-9a-fA-F]"
_GROUP = f"{_HEX}{{1,4}}"
_SHORT_IPV6 = "|".join(
    (f"{_GROUP}(:{_GROUP}){{{before - 1}}}" if before else "")
    + "::"
    + (f"({_GROUP}(:{_GROUP}){{0,{6 - before}}})?" if before < 7 else "")
    for before in range(8)
)
_PLAIN = f"([A-Za-z0-9._~!$&'()*+,;=-]|%{_HEX}{_HEX})"
_PART = f"({_PLAIN}|[:@])"
_QUERY = rf"(\?({_PART}|[/?])*)?(#({_PART}|[/?])*)?"
_PATH = f"(/{_PART}*)*"
_SERVER = rf"//({_PLAIN}+(:{_PLAIN}*)?@)?[A-Za-z0-9._-]*(:\d+)?"
_URI = f"[A-Za-z][A-Za-z0-9+.-]*:({_SERVER}{_PATH}|/?{_PART}+{_PATH}){_QUERY}"
_REFERENCE = f"{_URI}|({_SERVER}{_PATH}|/|/?{_PLAIN}+{_PATH})?{_QUERY}"
_POINTER = "(/([^/~]|~[01])*)*"
_EMAIL = rf"{_ATOM}(\.{_ATOM})*@{_HYPHENATED}(\.{_HYPHENATED})+"

_PATTERNS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "time-local": _LOCAL_TIME,
    "date-time-local": f"{_DATE}T{_LOCAL_TIME}",
    "duration": rf"P({_COUNT}W|(?=.)({_COUNT}Y)?({_COUNT}M)?({_COUNT}D)?({_SPAN})?)",
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "hostname": _HOST.replace(_LABEL, _HYPHENATED),
    "idn-hostname": _HOST,
    "ipv4": rf"{_BYTE}(\.{_BYTE}){{3}}",
    "ipv6": f"{_GROUP}(:{_GROUP}){{7}}|{_SHORT_IPV6}",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "uuid4": f"{_HEX}{{8}}-{_HEX}{{4}}-4{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}",
    "uri": _URI,
    "iri": _URI,
    "uri-reference": _REFERENCE,
    "iri-reference": _REFERENCE,
    "uri-template": rf"({_PART}|[/?#]|\{{[+#./;?&]?\w+(,\w+)*\}})*",
    "json-pointer": _POINTER,
    "relative-json-pointer": f"(0|[1-9]{{1,3}})(#|{_POINTER})",
}
FORMATS = {name: f"^({pattern})$" for name, pattern in _PATTERNS.items()}
