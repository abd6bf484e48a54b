"""Make text safe to show. Messages end up on terminals and in logs."""

import re

_SCHEME = r"[A-Za-z][\w+.-]{1,30}:/{1,2}"  # `pathlib` turns the two slashes into one.
# A password may hold "@" and "/". A port, which is digits up to the path, is no password.
_USER_AND_PASSWORD = r"[^/@:\s\[]*:(?!:|\d*/|\d+\?)(?:(?!://)[^\s?]){0,1024}@"
_TOKEN_AS_USER = re.compile(r"(?i)(https?:/{1,2})[^/?#\s]*@")
_PASSWORD = re.compile(f"({_SCHEME}){_USER_AND_PASSWORD}")
# Within a sentence, a quote or a space ends a query, and so does the punctuation before a space.
_QUERY = re.compile(rf"({_SCHEME}[^\s?]*)\?\S*?(?=['\"):,.]*(?:\s|$))")
_STARTS_AS_URL = re.compile(rf"(\w+::)*{_SCHEME}")
_PASSWORD_IN_WHOLE_URL = re.compile(rf"({_SCHEME})[^/@:\[]*:(?!:|\d*[/?])[^/]*@")
_WIDEST_DECIMAL = 256  # bits; Python refuses to write out an integer of thousands of digits


def name_without_secrets(name: str) -> str:
    """A path as it is, or a URL without its password and its query.

    >>> name_without_secrets("https://me:my word@example.org/m.tpk?key=a b")
    'https://example.org/m.tpk'
    """
    if not _STARTS_AS_URL.match(name):
        return name
    without_query = _PASSWORD_IN_WHOLE_URL.sub(r"\1", name).partition("?")[0]
    return without_secrets(without_query)


def without_secrets(text: str) -> str:
    """A sentence without the password and the query of any URL in it."""
    if ":/" not in text:
        return text
    for secret in (_PASSWORD, _TOKEN_AS_USER, _QUERY):
        text = secret.sub(r"\1", text)
    return text


def printable(text: str) -> str:
    """The text with control and invisible characters spelled out, so that none takes effect."""
    if text.isprintable():
        return text
    return "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    if character.isprintable():
        return character
    return character.encode("unicode_escape").decode()


def safe_message(text: str) -> str:
    """What every error, warning and note makes of its message."""
    return printable(without_secrets(text))


def is_too_long_for_decimal(value: object) -> bool:
    """Whether a value is an integer that has to be shown in hexadecimal."""
    return isinstance(value, int) and value.bit_length() > _WIDEST_DECIMAL
