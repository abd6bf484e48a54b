"""The target for .pt2: the bytes are the list of weights, which is zipped with a sample's storages.

An edit to a whole zip would seldom get past its checksums.
"""

import io
import zipfile
from pathlib import Path

from fuzz.reading import is_accepted
from tensorpack._source.source import SourceOptions

with zipfile.ZipFile(Path(__file__).parent.parent / "fixtures/sources/pt2/views.pt2") as _sample:
    MEMBERS = {name: _sample.read(name) for name in _sample.namelist()}
(LISTING,) = (name for name in MEMBERS if name.endswith("_weights_config.json"))


def seeds() -> list[bytes]:
    return [MEMBERS[LISTING]]


def exercise(data: bytes) -> bool:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in {**MEMBERS, LISTING: data}.items():
            archive.writestr(name, content)
    return is_accepted(file.getvalue(), SourceOptions(format="pt2"))
