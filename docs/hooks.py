"""MkDocs hooks that build the site from Markdown that was written for the repository.

In the repository, pages link across the edge of docs/, as to ../SPEC.md. MkDocs sees only what is
inside docs/. So these hooks add the outside files to the site, and adjust the links to match.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent

# The files outside docs/ that the site needs. A link to any other file fails the build.
OUTSIDE_FILES = [
    "README.md",
    "SPEC.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "LICENSE",
    "c/example.c",
    "c/tpk.h",
    "lua/tpk.lua",
    "matlab/examples/export_small_cnn.py",
    "matlab/examples/run_small_cnn.m",
]

# Code is matched too, so that what looks like a link inside it is passed over.
CODE_OR_LINK = re.compile(r"```.*?```|`[^`\n]*`|\]\((?!https?:)(?P<path>[^)#]+)", re.DOTALL)

# An instruction for mkdocstrings is kept in a comment, where a reader of the Markdown is spared it.
API_COMMENT = re.compile(r"<!-- (::: \S+) -->")


def on_files(files, config):
    """Add the files from outside docs/, under their paths in the repository."""
    for path in OUTSIDE_FILES:
        files.append(File(path, str(ROOT), config.site_dir, config.use_directory_urls))
    return files


def on_page_markdown(markdown, page, config, files):
    """Make the links of a page fit the site, and uncover its instructions for mkdocstrings."""
    repository_folder = Path(page.file.abs_src_path).relative_to(ROOT).parent.as_posix()
    site_folder = posixpath.dirname(page.file.src_uri) or "."

    def adjusted(match):
        if match["path"] is None:
            return match[0]
        in_repository = posixpath.normpath(posixpath.join(repository_folder, match["path"]))
        in_site = in_repository.removeprefix("docs/")
        return "](" + posixpath.relpath(in_site, site_folder)

    return API_COMMENT.sub(r"\1", CODE_OR_LINK.sub(adjusted, markdown))
