"""A .tpk as a source, to repack or inspect it."""

from tensorpack._source.source import Source
from tensorpack._tpk.reading.tpk_file import LATER_ATTRIBUTES_LEFT_OUT, TpkFile
from tensorpack._tpk.tree.decode import stored_tree


def read(source: Source) -> None:
    """List the tensors. A tensor that this version cannot decode raises only when it is used."""
    source.file.watched = False  # the file's checksums show any change
    tpk = TpkFile(source.file)
    contents = tpk.contents()
    # The names and shapes are valid and nothing expands, so `source.add` has nothing to check.
    source.tensors.update(contents.tensors)
    source.metadata.update(contents.metadata)
    source.has_structure = contents.tree is not None
    if source.options.tree:
        source.tree = stored_tree(tpk.index)
    for attribute in contents.later_attributes:
        source.report(LATER_ATTRIBUTES_LEFT_OUT, attribute)
