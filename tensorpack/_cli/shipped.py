"""The files for other languages that ship with the package, and how they are handed out."""

from pathlib import Path

import click

from tensorpack._base.errors import refusal, system_calls
from tensorpack._cli.output import say
from tensorpack._io.output import atomic_file
from tensorpack._io.target import Target


def data_folder(name: str) -> Path:
    """A folder that ships inside the wheel, and is at the top of a checkout."""
    package = Path(__file__).parent.parent
    in_wheel = package / "_data" / name
    in_checkout = package.parent / name
    for folder in (in_wheel, in_checkout):
        if folder.is_dir():
            return folder
    raise refusal("io", str(in_wheel), "the folder is missing", "Install tensorpack again.")


def is_foreign_file(path: Path, mark: str) -> bool:
    """Whether a file is there without the `mark` that tells a command's files from others."""
    with system_calls(path, "read"):
        return path.exists() and mark.encode() not in path.read_bytes()


def refuse_foreign_file(path: Path, mark: str, command: str) -> None:
    """Refuse to replace a file that the command did not write."""
    if is_foreign_file(path, mark):
        cause = f"this file was not written by 'tensorpack {command}'"
        raise refusal(
            "would_overwrite", str(path), cause, "Move it away, or choose another folder."
        )


def hand_out(language: str, file_name: str, mark: str, folder: Path) -> None:
    """Write a language's one file to `folder`, and say so. `language` names the command too."""
    target = folder / file_name
    refuse_foreign_file(target, mark, language)
    write_file(target, (data_folder(language) / file_name).read_bytes())
    say(f"Wrote {click.format_filename(target.resolve())}")


def write_file(path: Path, content: bytes) -> None:
    """Write a file atomically, and make its folder if need be."""
    with system_calls(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(Target(path)) as file:
        file.write(content)
