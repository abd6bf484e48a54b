"""The target for distributed checkpoints: the bytes are a manifest or a stock `.metadata`.

The samples' other files lie beside it.
"""

import io
from pathlib import Path
from unittest.mock import patch

from fuzz.reading import is_accepted, reseal
from tensorpack._base.signatures import resembles_tpk
from tensorpack._io.file_object import ObjectInput
from tensorpack._source.source import Source, SourceOptions

SAMPLES = Path(__file__).parent.parent / "fixtures/sources/dcp"
FILES = {path.name: path.read_bytes() for path in SAMPLES.glob("*/*")}


def seeds() -> list[bytes]:
    return [FILES["dcp-manifest.tpk"], FILES[".metadata"]]


def _open_sample(source: Source, name: str) -> ObjectInput:
    return ObjectInput(io.BytesIO(FILES.get(name, b"")))


def exercise(data: bytes) -> bool:
    if resembles_tpk(data):
        data = reseal(data)
    with patch.object(Source, "open_beside", _open_sample):
        return is_accepted(data, SourceOptions(format="dcp"))
