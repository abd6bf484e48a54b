"""The target for TensorFlow: the bytes are an index or a graph, with the samples' shards beside it.

Every checksum is taken to be right, or no edit would get past the first one.
"""

import io
from pathlib import Path
from unittest.mock import patch

from fuzz.reading import is_accepted
from tensorpack._io.file_object import ObjectInput
from tensorpack._source.source import Source, SourceOptions

SAMPLES = Path(__file__).parent.parent / "fixtures/sources/tensorflow"
FOLDERS = ("all_types", "sliced")  # Their shards have different endings.
LARGEST_GRAPH = 20000
SHARDS = {
    path.suffix: path.read_bytes()
    for folder in FOLDERS
    for path in (SAMPLES / folder).glob("*.data-*")
}


def seeds() -> list[bytes]:
    return [path.read_bytes() for folder in FOLDERS for path in (SAMPLES / folder).glob("*.index")]


def graph_seeds() -> list[bytes]:
    graphs = [path.read_bytes() for path in sorted(SAMPLES.rglob("*.pb"))]
    return [graph for graph in graphs if 0 < len(graph) <= LARGEST_GRAPH]


def _open_shard(source: Source, name: str) -> ObjectInput:
    return ObjectInput(io.BytesIO(SHARDS.get(Path(name).suffix, b"")))


def exercise(data: bytes) -> bool:
    options = SourceOptions(format="tensorflow", all=True)
    with (
        patch("tensorpack._formats.tensorflow.table.crc_matches", lambda crc, stored: True),
        patch.object(Source, "open_beside", _open_shard),
    ):
        return is_accepted(data, options)
