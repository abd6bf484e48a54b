"""Refuse a file by its first bytes, and name the cause (SPEC.md, rules 1 to 6)."""

from codecs import BOM_UTF8

from tensorpack._base.errors import dump_advice, refusal
from tensorpack._base.signatures import MAGIC, identify

_BYTES_EXAMINED = 64

# What the magic turns into when a file is copied as text.
_MAGIC_AS_TEXT = (
    b"\x89TPK\n",  # CR LF became LF.
    b"\x89TPK\r\r",  # Every LF became CR LF.
    b"\x89TPK\r\n\x1a\r",  # A lone LF became CR LF.
    b"\x09TPK",  # The high bit was cleared.
    b"?TPK",  # A byte outside ASCII was replaced.
    b"\xc2\x89TPK",  # Latin-1 was converted to UTF-8.
    b"\xef\xbf\xbdTPK",  # A byte that is not UTF-8 became the replacement character.
)


def resembles_tpk(head: bytes) -> bool:
    """Whether this is the start of a .tpk, even one that is damaged or cut within its magic."""
    if not head:
        return False
    if head.startswith(_MAGIC_AS_TEXT):
        return True
    if len(head) < len(MAGIC):
        return MAGIC.startswith(head)
    wrong_bytes = sum(found != wanted for found, wanted in zip(head, MAGIC, strict=False))
    return wrong_bytes <= 1


def check_transfer(name: str, head: bytes) -> None:
    """Refuse what a failed copy or download leaves in place of a file (rules 1 to 5)."""
    head = head[:_BYTES_EXAMINED]
    if not head:
        advice = "Copy or download it again."
        raise refusal("empty_file", name, "the file is empty (0 bytes)", advice)
    if head.startswith(_MAGIC_AS_TEXT):
        cause = (
            "the file was changed by a text-mode transfer (line ends or high bytes were rewritten)"
        )
        advice = f"Copy it again in binary mode, or run 'tensorpack doctor {name}'."
        raise refusal("text_mode", name, cause, advice)
    if head.startswith(b"version https://git-lfs"):
        cause = "this is a Git LFS pointer, not the file itself"
        raise refusal("lfs_pointer", name, cause, "Run 'git lfs pull'.")
    if _is_html(head):
        cause = "this is an HTML page, probably a server's error or login page"
        raise refusal("html_page", name, cause, "Download the file again from its direct link.")
    if not any(head):
        cause = (
            "the file starts with nothing but zero bytes, as after a crash or an unfinished "
            "download"
        )
        raise refusal("zero_filled", name, cause, "Copy it again.")


def _is_html(head: bytes) -> bool:
    text = head.removeprefix(BOM_UTF8).lstrip().lower()
    return text.startswith((b"<!doctype html", b"<html"))


def check_is_tpk(name: str, head: bytes) -> None:
    """Refuse anything but a .tpk, and say what it is (rules 1 to 6)."""
    if head.startswith(MAGIC):
        return
    check_transfer(name, head)
    if resembles_tpk(head):
        return  # The header's own rules will name the damage.

    found = identify(head)
    if found is None:
        other_formats = "For another format, use tensorpack.load or 'tensorpack pack'."
        advice = f"{other_formats} {dump_advice(name)}"
        raise refusal("wrong_format", name, "this is not a tensorpack file", advice)
    if found.format is None:
        advice = found.advice
    else:
        advice = (
            f"Read it with tensorpack.load, or convert it with 'tensorpack pack {name} out.tpk'."
        )
    raise refusal("wrong_format", name, f"this is {found.title}, not a tensorpack file", advice)
