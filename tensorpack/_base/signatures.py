"""What a file's first bytes say: which kind of file it is, or how a failed copy has spoiled it."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass

from tensorpack._base.errors import dump_advice, refusal

MAGIC = b"\x89TPK\r\n\x1a\n"

_EXTRACT = "Extract it first, and give the file that is inside."
_EXPORT = "Export the weights as ONNX, safetensors or npz, and pack that."
OLD_CHECKPOINT_ADVICE = "Restore it with TensorFlow, save it again, and give the new .index file."


@dataclass(frozen=True)
class Signature:
    """A kind of file."""

    pattern: bytes | Callable[[bytes], bool]  # A regular expression for the start, or a test.
    title: str  # It completes "this is ...".
    format: str | None = None  # Its row in the table of formats, if tensorpack reads it.
    advice: str = _EXPORT  # What to do if tensorpack does not read it.

    def matches(self, head: bytes) -> bool:
        if isinstance(self.pattern, bytes):
            return re.match(self.pattern, head, re.DOTALL) is not None
        return self.pattern(head)


def _any_of(*patterns: bytes) -> bytes:
    return b"|".join(patterns)


def _is_npz(head: bytes) -> bool:
    """Whether this is an empty zip, or a zip whose first member is a .npy file."""
    if head.startswith(b"PK\x05\x06"):
        return True
    # A member's header has the length of its name at byte 26, and the name at byte 30.
    name_length = int.from_bytes(head[26:28], "little")
    return head.startswith(b"PK\x03\x04") and head[30 : 30 + name_length].endswith(b".npy")


def _json_object_with(key: str) -> Callable[[bytes], bool]:
    """A test for a JSON object that has a key, in any of the encodings that `json` reads."""
    pattern = r'\s*\{\s*(".*)?"' + key + r'"\s*:'

    def test(head: bytes) -> bool:
        import json

        text = head.decode(json.detect_encoding(head), errors="replace")
        return re.match(pattern, text, re.DOTALL | re.ASCII) is not None

    return test


def _torch7(byteorder: str) -> bytes:
    """The start of Torch7's first value: its type, and mostly the reference number 1."""

    def int32(low_byte: bytes) -> bytes:
        zeros = rb"\0\0\0"
        return low_byte + zeros if byteorder == "little" else zeros + low_byte

    one = int32(rb"\x01")
    any_type = int32(rb"[\x01-\x08]")
    # A table is either empty, or has a count and then the type of its first key.
    table = int32(rb"\x03") + one + rb"(\0{4}\Z|.{4}%s)" % any_type
    # An object goes on with the length and the text of its version or its class.
    torch_object = int32(rb"\x04") + one + int32(b".") + b"[A-Za-z_]"
    function = int32(rb"[\x06-\x08]") + rb"(%s)?.{4}\x1bL" % one
    number = one + rb".{8}\Z"
    return _any_of(table, torch_object, function, number)


_OPTIONAL_BOM = rb"(\xef\xbb\xbf)?"

# The size of the header, which is under 100 MB, and then the start of its JSON.
_SAFETENSORS = rb'.{3}[\0-\x05]\0{4}\s*\{\s*["}]'

_TAR = rb"(?=.{257}ustar(\x0000|  \0))"
_PAX_HEADER = rb"\./\./@PaxHeader\0.{1009}"  # These two blocks may come before the first member.
_PYTORCH_TAR = _TAR + rb"(%s)?(sys_info|pickle|storages|tensors)\0" % _PAX_HEADER

# Before it wrote zips, torch.save began with a pickle of its magic number, in binary or as text.
_PYTORCH_PICKLE = _any_of(
    rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19",
    rb"L119547037146038801333356L",
)
# A pickle that starts with a dict, a list, a tuple or a class.
_PLAIN_PICKLE = _any_of(
    rb"\x80[\x02\x03]([}\]][q(XU]|\(|c[\w.]+\n|X.\0{3})",  # Protocols 2 and 3.
    rb"\x80[\x04\x05](\x95.{4}\0{4}|[}\]]\x94)",  # Protocols 4 and 5.
    rb"\(*[}\]]q[\0\x01][(XUc]|\(+X.\0{3}[ -~]*q\0",  # Protocol 1.
    rb"\(+([dl]|[VS][ -~]*\n)p[01]\r?\n",  # Protocol 0.
    rb"\(*c(copy_reg|collections|joblib[\w.]*|numpy[\w.]*)\r?\n",  # A class, in protocol 0 or 1.
)
_MATLAB = _any_of(
    rb"MATLAB [57]\.\d MAT-file",
    rb"[ -~]{16}.{108}(\0[\x01\x02]IM|[\x01\x02]\0MI)",  # Other text, a version and a byte order.
)
# A type, two sizes, whether the matrix is complex, and the length and the text of its name.
_MATLAB_4 = _any_of(
    rb"[\0-\x34]\0{3}.{8}[\0\x01]\0{3}[\x02-\x40]\0{3}[A-Za-z]\w*\0",
    rb"\0\0[\x03\x04].{9}\0{3}[\0\x01]\0{3}[\x02-\x40][A-Za-z]\w*\0",
)
_TORCH7_ASCII = _OPTIONAL_BOM + rb"(3\s+1\s+(0\s+\Z|\d+\s+[1-8]\r?\n)|4\s+1\s+\d+\s+[A-Za-z_])"
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
# The magic may follow a user block, which is left to other programs.
_HDF5 = rb"(.{512}|.{1024})?" + re.escape(HDF5_MAGIC)
_KERAS_SHARD_INDEX = rb'\s*\{.*"weight_map".*\.weights\.h5"'
_TFJS_KEYS = r'(modelTopology|weightsManifest|format"\s*:\s*"(graph|layers)-model"\s*,\s*"\w+)'
_TFJS_MANIFEST = _OPTIONAL_BOM + rb'\s*\[\s*\{\s*"(paths|weights)"\s*:\s*\['
# A map in MessagePack, and later the extension that holds an array's shape and its type's name.
_FLAX = (
    rb"([\x81-\x8f]|\xde..)[\xa1-\xbf\xd9].*?(\xc7.|\xc8..|\xc9....|\xd8)\x01\x93[\x90-\x9f]"
    rb".{0,40}?[\xa4-\xaa](b?float|u?int|bool|complex)"
)

# Protocol buffers have no magic, so they are known by the tags of their first fields.
_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"
# A version, and then a message. In an ONNX model, the second field is text.
SAVED_MODEL = Signature(
    rb"\x08[\x01-\x09]\x12%s\n" % _VARINT,
    "the graph of a TensorFlow SavedModel, or a Core ML model",
    "tensorflow",
)
# A node, with its name and its operation.
TENSORFLOW_GRAPH = Signature(
    rb"\n%s\n%s[ -~]+\x12[\x02-\x40]_?[A-Z][A-Za-z]" % (_VARINT, _VARINT),
    "a TensorFlow graph",
    "tensorflow",
)
# The iteration, and the path of the network that was saved with it.
_CAFFE_SOLVER = rb"\x08%s\x12%s[^\0-\x1f]*\.caffemodel" % (_VARINT, _VARINT)
# The four sizes of a mean image, and its values.
_CAFFE_BLOB = rb"\x08\x01\x10%s\x18%s\x20%s[\x2a\x2d]" % ((_VARINT,) * 3)
_CAFFE = _any_of(
    # Perhaps a name and inputs, and then a layer in field 100.
    rb"(\n[\0-\x7f][ -~]*?)?(\x1a.\w+(\x20%s)*)*\xa2\x06%s\n.[ -~]" % (_VARINT, _VARINT),
    # A name, and then a layer of the older kind in field 2.
    rb"\n[\0-\x7f][ -~]*?\x12%s[\n\x12\x1a\x22]" % _VARINT,
)
# The first record of a table has an empty key. In a block that Snappy has compressed, a size and
# the tag of the first literal bytes come before it.
_FIRST_RECORD = rb"(%s(.|\xf0.|\xf4..))?\0\0%s" % (_VARINT, _VARINT)
# The number of shards, perhaps a byte order, and a version.
_TENSORFLOW_INDEX = _FIRST_RECORD + rb"\x08%s(\x10\x01)?\x1a.\x08" % _VARINT
# A list of tensors, each of which starts with its name.
_OLD_TENSORFLOW_CHECKPOINT = _FIRST_RECORD + rb"\n%s\n%s\n%s[ -~]" % ((_VARINT,) * 3)
# The IR version, and then any other field of a model.
_ONNX_MODEL = rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]"
# Dimensions, a data type, and then a name or values.
_ONNX_TENSOR = rb"(\x08%s)+\x10[\x01-\x1c][\x22\x2a\x32\x3a\x42\x4a\x52\x5a]" % _VARINT

# The first match wins. safetensors and tar start with any bytes, which may look like a short
# magic, so they come early. Other formats with no magic come last.
SIGNATURES = (
    Signature(re.escape(MAGIC), "a tensorpack file", "tpk"),
    Signature(_SAFETENSORS, "a safetensors file", "safetensors"),
    Signature(_PYTORCH_TAR, "a PyTorch file", "pytorch"),
    Signature(_TAR, "a tar archive", advice=_EXTRACT),
    Signature(rb"\x93NUMPY", "a NumPy .npy file", "npy"),
    Signature(_is_npz, "a NumPy .npz file", "npz"),
    Signature(rb"PK\x03\x04", "a PyTorch file or another zip archive", "pytorch"),
    Signature(_PYTORCH_PICKLE, "a PyTorch file", "pytorch"),
    Signature(rb"\x12\x01\0{14}", "an MXNet file", "mxnet"),
    Signature(_MATLAB, "a MATLAB file", "mat"),
    Signature(
        rb"Octave-1-[LB]|# Created by Octave",
        "a file in Octave's own format",
        advice="Load it in Octave, and save it with -v7 or -hdf5.",
    ),
    Signature(_HDF5, "an HDF5 file", "hdf5"),
    Signature(rb"GGUF", "a GGUF file", "gguf"),
    Signature(rb"lmgg|fmgg|tjgg", "a GGML file", advice="Convert it to GGUF with llama.cpp."),
    Signature(rb".{4}TFL3", "a TensorFlow Lite model", "tflite"),
    Signature(_FLAX, "a Flax checkpoint", "flax"),
    Signature(rb".{4}ORTM", "an ONNX Runtime .ort model", advice="Give the .onnx it came from."),
    Signature(rb"\x1f\x8b\x08", "a gzip archive", advice=_EXTRACT),
    Signature(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "a bzip2 archive", advice=_EXTRACT),
    Signature(rb"\xfd7zXZ\0", "an xz archive", advice=_EXTRACT),
    Signature(rb"\x28\xb5\x2f\xfd", "a zstd archive", advice=_EXTRACT),
    Signature(rb"\x04\x22\x4d\x18", "an LZ4 archive", advice=_EXTRACT),
    Signature(rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", advice=_EXTRACT),
    Signature(rb"Rar!\x1a\x07", "a RAR archive", advice=_EXTRACT),
    Signature(_PLAIN_PICKLE, "a plain Python pickle", "pickle"),
    Signature(
        _OPTIONAL_BOM + rb"\s*(<\?xml[^>]*>\s*)?<Error>",
        "a server's error message",
        advice="Download the file again from its direct link.",
    ),
    Signature(_json_object_with(_TFJS_KEYS), "a TensorFlow.js model", "tfjs"),
    Signature(_TFJS_MANIFEST, "the manifest of a TensorFlow.js model's weights", "tfjs"),
    Signature(_KERAS_SHARD_INDEX, "the index of a Keras model's shards", "keras"),
    Signature(_json_object_with("(weight_map|total_size)"), "a safetensors index", "safetensors"),
    Signature(
        _json_object_with(r'nodes"\s*:\s*\[\s*\{\s*"op'),
        "an MXNet graph without its weights",
        advice="Give the .params file that is beside it.",
    ),
    Signature(_TENSORFLOW_INDEX, "the index of a TensorFlow checkpoint", "tensorflow"),
    Signature(
        _OLD_TENSORFLOW_CHECKPOINT,
        "a TensorFlow checkpoint of the older, single-file kind",
        advice=OLD_CHECKPOINT_ADVICE,
    ),
    SAVED_MODEL,
    TENSORFLOW_GRAPH,
    Signature(_CAFFE_SOLVER, "the state of a solver of Caffe's", "caffe"),
    Signature(_CAFFE_BLOB, "an array of Caffe's", "caffe"),
    Signature(_CAFFE, "a Caffe model", "caffe"),
    Signature(_ONNX_MODEL, "an ONNX model", "onnx"),
    Signature(_ONNX_TENSOR, "an ONNX tensor", "onnx"),
    Signature(_torch7("little"), "a Torch7 file", "torch7"),
    Signature(_torch7("big"), "a big-endian Torch7 file", "torch7"),
    Signature(_TORCH7_ASCII, "a Torch7 ascii file", "torch7"),
    Signature(_MATLAB_4, "a MATLAB file of version 4", "mat"),
)

# Kinds whose first bytes could be any dump's. Each has a pattern for the end of its name too.
_NAMED_SIGNATURES = {
    r"\.(weights|backup|conv\.\d+)": Signature(
        rb"[\0\x01]\0{3}[\0-\x02]\0{3}.\0{3}",  # A version, in three int32.
        "a Darknet weights file",
        advice="Its shapes are only in its .cfg. Convert the two to ONNX, and pack that.",
    ),
}


# What one rank writes of a distributed checkpoint: through us, and through torch's own writer.
RANK_FILE_NAME = re.compile(r"rank-\d+-[0-9a-f]{16}\.tpk")
STOCK_RANK_FILE_NAME = re.compile(r"__\d+_\d+\.distcp")

# Such a file has no header at all, so its name counts for more than its first bytes.
TENSORFLOW_DATA_NAME = re.compile(r"\.data-\d{5}-of-\d{5}\Z", re.IGNORECASE)
TENSORFLOW_DATA = Signature(
    b"",
    "a TensorFlow data file without its names and shapes",
    advice="Give the .index file that was saved with it, in the same folder.",
)


def identify_by_name(name: str, head: bytes) -> Signature | None:
    """The kind of a file that `identify` does not know, if its name and its start agree on one."""
    for ending, signature in _NAMED_SIGNATURES.items():
        if re.search(ending + r"\Z", name, re.IGNORECASE) and signature.matches(head):
            return signature
    return None


def identify(head: bytes) -> Signature | None:
    """The kind of file that starts with `head`, which should be its first 2,048 bytes."""
    for signature in SIGNATURES:
        if signature.matches(head):
            return signature
    return None


# Refuse a file by its first bytes, and name the cause (SPEC.md, rules 1 to 6).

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
