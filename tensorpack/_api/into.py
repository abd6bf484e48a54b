"""`unpack --into`: write a copy of a model, with weights that may be arranged in another way."""

from dataclasses import replace
from functools import partial

from tensorpack._api.conversion import Report, check_target, count, starts_like, with_sound_sources
from tensorpack._api.layout import PYTORCH_FORMATS, Layout
from tensorpack._api.pipeline import Pipeline, Transforms
from tensorpack._base.errors import TensorPackError, refusal, reworded
from tensorpack._base.notes import Note, NoteLog, Topic
from tensorpack._formats._shared.edits import check_names, fitted
from tensorpack._formats.opening import detect, identify_file, open_file, read_source
from tensorpack._formats.table import FORMATS, abilities_of, format_by_extension
from tensorpack._io.input import Input
from tensorpack._io.locate import PathLike, StorageOptions
from tensorpack._io.target import Target
from tensorpack._source.source import Source, SourceOptions
from tensorpack._tensor.axes import Unfit, turned
from tensorpack._tensor.core import Tensor, Tensors
from tensorpack._tensor.transforms.orientation import (
    fits_the_other_way,
    is_in_out_weight,
    needs_turning,
)
from tensorpack._tensor.transforms.torch_layout.normalizations import BATCH_COUNTER
from tensorpack._tensor.transforms.torch_layout.state_dict import StateDict, layer_names

_SAME_START = 16  # bytes
_TURNED_BACK = Topic(
    "layout",
    "Transposed 1 linear weight from PyTorch's orientation to the model's",
    "Transposed {count} linear weights from PyTorch's orientation to the model's",
)
_IF_STORED = (
    "If the file has the model's own orientation, as an earlier release wrote it, "
    "give --layout stored."
)
_IF_TORCH = (
    "If the file is a state dict, give --layout torch. To write it as it is, give --layout stored."
)


_ON_LAYERS = ("layout", "unknown_layer")
_WHICH_MODELS = (
    "Give --into a model of ONNX, Keras, HDF5, Caffe, Torch7, PyTorch, MXNet or safetensors, "
    "or leave --into out."
)


def format_of_model(model: PathLike, storage_options: StorageOptions) -> str:
    with open_file(model, SourceOptions(storage_options=storage_options)) as file:
        return _detected(file)


def _detected(file: Input) -> str:
    """ONNX has no signature, so a file that shows no format is left to that reader."""
    try:
        return detect(file)
    except TensorPackError as error:
        if error.code == "wrong_format" and identify_file(file) is None:
            return "onnx"
        raise


def write_into(target: Target, model: PathLike, given: "Given", force: bool) -> Report:
    """Write a copy of `model` as `target`, with the given tensors in it."""
    source = given.source
    # The model's own tensors are only compared and copied, so a sparse tensor may be of any size.
    options = replace(source.options, no_limit=True)
    with open_file(model, options) as file, target.turn():
        format = _detected(file)
        is_same_kind = partial(_starts_like, file.head(), format)
        check_target(target, [*source.inputs, file], is_same_kind, force)
        with with_sound_sources(target, [source], given.pipeline.not_chosen):
            if format == "onnx":
                notes = _write_onnx(target, file, given, options)
            else:
                notes = _write_patched(target, file, format, given)
    sizes = (source.bytes_in, target.size)
    return Report(source.format, *count(given.tensors), *sizes, (*given.notes(), *notes))


def _starts_like(model_head: bytes, format: str, head: bytes) -> bool:
    """A Caffe model has no signature, but a copy of it starts with the same name and layer."""
    return starts_like(format, head) or head[:_SAME_START] == model_head[:_SAME_START]


def _write_onnx(target: Target, file: Input, given: "Given", options: SourceOptions) -> list[Note]:
    from tensorpack._formats.onnx.into import write_into as write_model

    try:
        return write_model(target, file, given.for_model, options)
    except TensorPackError as error:
        if error.code == "wrong_format" and error.file == file.name:
            raise reworded(error, advice=_WHICH_MODELS) from error
        raise


def _write_patched(target: Target, file: Input, container: str, given: "Given") -> list[Note]:
    """`container` is the format that the file's start shows, such as hdf5 for a Keras model."""
    from tensorpack._formats._shared.patching import write_patched

    with read_source(file, given.source.options) as model:
        if not abilities_of(model.format).is_template:
            cause = f"the values in a file of the format {model.format} cannot be replaced"
            raise model.error(cause, "wrong_format", _WHICH_MODELS)
        _check_extension(target, model, "hdf5" if container == "hdf5" else model.format)
        with with_sound_sources(target, [model]):
            return write_patched(target, model, given.for_model(model))


def _check_extension(target: Target, model: Source, format: str) -> None:
    """The copy has the model's format, so its name must not promise another."""
    promised = format_by_extension(target.name)
    if promised not in (None, FORMATS[format], format_by_extension(model.name)):
        cause = f"a copy of {model.name} has the format {format}, which this name does not show"
        advice = f"End it in {FORMATS[format].extensions[0]}, or leave --into out."
        raise refusal("bad_argument", target.name, cause, advice)


class Given:
    """The tensors that are to go into a model, and how they are arranged."""

    def __init__(self, source: Source, transforms: Transforms) -> None:
        self.source = source
        self._layout = transforms.layout
        self._log = NoteLog()
        self._doubts: list[Note] = []

        # With torch's layout, a file whose attributes give its own layers is converted first.
        names = layer_names(source.listed) if self._layout.feature_maps else set()
        maps = {name: sizes for name, sizes in self._layout.feature_maps.items() if name in names}
        transforms = replace(transforms, layout=replace(self._layout, feature_maps=maps))
        self.pipeline = Pipeline(source.name, source.listed, transforms, source.undecodable)
        self.tensors = self.pipeline.tensors

    def for_model(self, model: Source, held: Tensors | None = None) -> Tensors:
        """The tensors as the model has them. `held` stands in for the model's own tensors."""
        held = model.listed if held is None else held
        if self._layout.name == "torch":
            return self._from_state_dict(model, self._layout.state_dict(model.name, held, {}))
        self._check_names(model, held)
        if self._layout.name == "stored":
            return self.tensors
        return {name: self._oriented(model, name, held[name]) for name in self.tensors}

    def notes(self) -> list[Note]:
        """The given file's own layers matter no longer, so the notes on those are left out."""
        of_transforms = [note for note in self.pipeline.notes() if note.kind not in _ON_LAYERS]
        return [*self.source.notes, *of_transforms, *self._log.notes(), *self._doubts]

    def _check_names(self, model: Source, held: Tensors) -> None:
        try:
            check_names(model, held, self.tensors)
        except TensorPackError as error:
            torch_names = Layout("torch").state_dict(model.name, held, {}).tensors
            if any(name in torch_names and name not in held for name in self.tensors):
                advice = "The file has torch.nn's names, so give --layout torch."
                raise reworded(error, advice=advice) from None
            raise

    def _oriented(self, model: Source, name: str, old: Tensor) -> Tensor:
        """With no word from the user, a matrix that plainly fits the other way round is refused."""
        tensor = self.tensors[name]
        if not is_in_out_weight(old) or len(tensor.shape) != 2:
            return tensor
        is_from_pytorch = self.source.format in PYTORCH_FORMATS and needs_turning(old)
        is_out_in = not tensor.attrs.get("in_out", not is_from_pytorch)
        if is_out_in:
            tensor = turned(tensor)
            self._log.add(_TURNED_BACK, name)

        has_other_shape = tensor.shape != old.shape and tensor.shape[::-1] == old.shape
        if (has_other_shape and is_out_in) or fits_the_other_way(tensor, old):
            taken_as = "Out×In" if is_out_in else "In×Out"
            cause = f"{name!r} is taken to be {taken_as}, but it fits the model the other way round"
            raise model.error(cause, "cannot_represent", _IF_STORED if is_out_in else _IF_TORCH)
        return tensor

    def _from_state_dict(self, model: Source, state_dict: StateDict) -> Tensors:
        given = {}
        for name, tensor in self.tensors.items():
            error = state_dict.refusal_for(name)
            if error is not None:
                raise error
            # A counter has no part in any output, and only a model from PyTorch has one.
            if name in state_dict.tensors or not name.endswith(BATCH_COUNTER):
                given[name] = tensor
        check_names(model, state_dict.tensors, given)
        self._doubts = state_dict.doubts(given) if _knows_a_layer(state_dict) else []

        stored: dict[str, Tensor] = {}
        for conversion in state_dict.conversions:
            if given.keys().isdisjoint(conversion.tensors):
                continue
            values = {
                name: fitted(model, name, given[name], old) if name in given else old
                for name, old in conversion.tensors.items()
            }
            try:
                stored |= conversion.undo(values)
            except Unfit as problem:
                advice = "Keep it fixed in training, or leave it out with --exclude."
                raise model.error(str(problem), "cannot_represent", advice) from None
        return stored


def _knows_a_layer(state_dict: StateDict) -> bool:
    """A model that is itself a state dict has no layers, and leaves nothing in doubt."""
    return any(topic.kind == "layout" for topic, _ in state_dict.log.entries())
