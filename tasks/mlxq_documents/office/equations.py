"""Writes an equation of Word or PowerPoint on one line, so that a half does not read as 12."""

from mlxq_documents.office.package import Element, first, value

_FORMS = {
    "f": "{num}/{den}",
    "sSup": "{e}^{sup}",
    "sSub": "{e}_{sub}",
    "sSubSup": "{e}_{sub}^{sup}",
    "sPre": "_{sub}^{sup} {e}",
    "rad": "{deg}\N{SQUARE ROOT}{e}",
    "limLow": "{e}_{lim} ",
    "limUpp": "{e}^{lim} ",
}


def equation(element: Element) -> str:
    match element.tag:
        case "t":
            return element.text or ""
        case "del":
            return ""
        case "f" if value(element, "fPr/type") == "noBar":
            return f"{equation(first(element, 'num'))}; {equation(first(element, 'den'))}"
        case tag if tag in _FORMS:
            parts = dict.fromkeys(("e", "num", "den", "sub", "sup", "deg", "lim"), "")
            parts |= {child.tag: _grouped(child) for child in element}
            return f" {_FORMS[tag].format_map(parts)} "
        case "d":
            inner = value(element, "dPr/sepChr", "|").join(map(equation, element.iterfind("e")))
            return value(element, "dPr/begChr", "(") + inner + value(element, "dPr/endChr", ")")
        case "nary":
            low, high = (_grouped(first(element, name)) for name in ("sub", "sup"))
            sign = value(element, "naryPr/chr", "\N{INTEGRAL}")
            return f"{sign}{low and '_' + low}{high and '^' + high} {equation(first(element, 'e'))}"
    between = {"m": "; ", "eqArr": "; ", "mr": ", ", "func": " "}.get(element.tag, "")
    return " ".join(between.join(filter(None, map(equation, element))).split())


def _grouped(element: Element) -> str:
    text = equation(element)
    return text if text.isalnum() or len(text) < 2 else f"({text})"
