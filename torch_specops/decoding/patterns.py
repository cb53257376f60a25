"""Regexes: JSON's own, and the parts of a user's that would be read otherwise than in Python or ECMA-262."""

import re

_HEX = "[0-9a-fA-F]"
# One code point of a JSON string, so a surrogate pair counts once.
CHARACTER = (
    r'([^"\\\x00-\x1f]|\\(["\\\/bfnrt]|'
    rf"u([0-9a-cA-CeEfF]{_HEX}|[dD][0-7]|[dD][89abAB]{_HEX}{_HEX}\\u[dD][c-fC-F]){_HEX}{_HEX}))"
)
# llguidance has a 29 February in every year, allows a lower-case `t` and `z`, and lacks the other formats.
_DAY = r"^(\d{4}-(0[13-9]|1|02-([01]|2[0-8]))|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)"
_POINTER, _URI = "(/([^~]|~[01])*)?", r"[!#$&-;=?-\[\]_a-z~]|%[0-9A-Fa-f]{2}"
FORMATS = {"date": _DAY, "date-time": _DAY + "[^tz]*$", "time": "^[^z]*$", "json-pointer": f"^{_POINTER}$"}
FORMATS |= {"relative-json-pointer": rf"^(0|[1-9]\d*)(#|{_POINTER})$", "uri-reference": f"^({_URI})*$"}
FORMATS |= {"uri-template": rf"^({_URI}|\{{[+#./;?&]?[\w.%,:*]+\}})*$"}

_ESCAPE, _POSIX = r"\\[pPu]\{[\w=]+\}|\\c[A-Z]|\\.", r"\[:\^?[a-z]+:\]"
_CODED = rf"\\(0[0-7]{{0,2}}|[1-3][0-7][0-7]|N\{{[\w -]+\}}|u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}})"
# A class, a count, a plain lookaround, an escape or a character.
_PART = rf"\[(?:\\.|[^]\\])*\]|\{{\d*,\d*\}}|\{{\d+\}}|\(\?<?[=!](?:\\.|[^()\\])*\)|{_ESCAPE}|(?s:.)"
_BOUNDARY = r"(?<=\w)(?!\w)|(?<!\w)(?=\w)"
_LOOSE = {"{": r"\{", "}": r"\}", "]": r"\]", r"\Z": "$", r"\b": f"(?:{_BOUNDARY})", r"\B": f"(?!{_BOUNDARY})"}
_IN_CLASS = {r"\b": r"\x08", "--": r"\x2d-"} | {mark: rf"\x{ord(mark):x}" for mark in "[&~ #"}
_PYTHON = {"{": r"\{", r"\Z": r"\z", "(?a)": ""}
_ECMA = {".": r"[^\n\r\u2028\u2029]", "[^]": "(?s:.)", "[]": r"[^\s\S]"}


def _plain(pattern: str) -> str:
    r"""Without the escapes of one character that Rust lacks, or reads otherwise, as it does `\<`."""

    def character(match: re.Match[str]) -> str:
        own = match[0].encode().decode("unicode_escape") if match[1] else match[2] or ""
        own = own.encode("utf-16", "surrogatepass").decode("utf-16")
        return match[0].replace(r"\e", r"\x1b") if not own else rf"\x{ord(own):02x}" if own.isascii() else own

    return re.sub(rf"{_CODED}|\\([<>]|[^\0-\x7f])|\\.", character, pattern)


def strict(pattern: str) -> str:
    r"""A schema's pattern without the liberties that browsers allow, such as `[\w-.]`, and with an ASCII `\b`."""

    def rewritten(match: re.Match[str]) -> str:
        if (part := match[0]).startswith("["):
            return re.sub(r"(\\[dws])-|-(\\[dws])|(\\.)", lambda run: run[3] or rf"{run[1] or run[2]}\-", part)
        return _LOOSE.get(part) or re.sub(r"^\{,", "{0,", part)

    return re.sub(_PART, rewritten, _plain(pattern))


def translated(pattern: str, *, ecma: bool = False) -> str:
    """In the syntax of Rust's `regex`. A schema's pattern loses its plain lookarounds, which validation enforces."""
    classes = {"d": "0-9", "w": "0-9A-Za-z_", "s": r"\t-\r\p{Z}" + (r"\ufeff" if ecma else r"\x1c-\x1f\x85")}

    def spelled(part: str, table: dict[str, str]) -> str:
        if members := part[0] == "\\" and classes.get(part[1:].lower()):
            return f"[{'^' * part.isupper()}{members}]"
        if re.match(r"\\c.", part):
            return rf"\x{ord(part[2]) - 64:02x}"
        if part[1:].endswith("+") and part[0] != "\\":
            raise ValueError(f"a possessive repeat, {part}, is not supported; a plus sign is \\+")
        if part in table or table is _IN_CLASS or not part.startswith("["):
            return table.get(part, "" if part.startswith("(?" if ecma else "(?#") else re.sub(r"^\{,", "{0,", part))
        return "[" + re.sub(rf"{_POSIX}|{_ESCAPE}|--|.", lambda member: spelled(member[0], _IN_CLASS), part[1:])

    # Python takes a bracket that comes first in a class as a member.
    python = rf"\[\^?\]?(?:{_POSIX}|\\.|[^]\\])*\]|\(\?(?:a|#[^)]*)\)|(?:[*+?]|\{{[\d,]+\}})\+|{_PART}"
    return re.sub(_PART if ecma else python, lambda part: spelled(part[0], _ECMA if ecma else _PYTHON), _plain(pattern))
