"""The target for TensorFlow.js: the bytes are a model.json, with the samples' shards beside it."""

import io
from pathlib import Path
from unittest.mock import patch

from fuzz.reading import is_accepted
from tensorpack._io.file_object import ObjectInput
from tensorpack._source.source import Source, SourceOptions

SAMPLES = Path(__file__).parent.parent / "fixtures/sources/tfjs"
SHARDS = {path.name: path.read_bytes() for path in SAMPLES.glob("*/*.bin")}


def seeds() -> list[bytes]:
    return [path.read_bytes() for path in sorted(SAMPLES.glob("*/model.json"))]


def _open_shard(source: Source, name: str) -> ObjectInput:
    return ObjectInput(io.BytesIO(SHARDS.get(str(name), b"")))


def exercise(data: bytes) -> bool:
    with patch.object(Source, "open_beside", _open_shard):
        return is_accepted(data, SourceOptions(format="tfjs"))
