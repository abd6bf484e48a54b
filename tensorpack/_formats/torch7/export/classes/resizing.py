"""Classes that pad, crop or enlarge an image."""

from collections.abc import Sequence

from tensorpack._base.dtypes import BY_NAME
from tensorpack._formats.torch7.export import expect, ops
from tensorpack._formats.torch7.export.classes.kinds import Forward, on_tensor
from tensorpack._formats.torch7.export.faults import Misfit
from tensorpack._formats.torch7.export.graph import Value
from tensorpack._formats.torch7.export.inputs import BATCH
from tensorpack._formats.torch7.export.module import Module
from tensorpack._formats.torch7.export.sizes import Size

_OUTPUT_SIZE_FIELDS = ("odepth", "oheight", "owidth")


def _margin(module: Module, before: str, after: str) -> tuple[int, int]:
    return module.integer(before), module.integer(after)


def spatial_padding(mode: str) -> Forward:
    def forward(module: Module, x: Value) -> Value:
        rows = expect.samples(x, "C", "H", "W").rank - 2
        margins = {
            rows: _margin(module, "pad_t", "pad_b"),
            rows + 1: _margin(module, "pad_l", "pad_r"),
        }
        for axis, margin in margins.items():
            size = x.shape[axis]
            if mode == "reflect" and isinstance(size, int) and size <= max(margin):
                raise Misfit(f"more than {max(margin)} slices in dimension {axis + 1}", str(x))
        return ops.pad(x, margins, mode)

    return on_tensor(forward)


@on_tensor
def volumetric_replication_padding(module: Module, x: Value) -> Value:
    frames = expect.samples(x, "C", "T", "H", "W").rank - 3
    margins = {
        frames: _margin(module, "pfront", "pback"),
        frames + 1: _margin(module, "ptop", "pbottom"),
        frames + 2: _margin(module, "pleft", "pright"),
    }
    return ops.pad(x, margins, "edge")


@on_tensor
def padding_of_given_axes(module: Module, x: Value) -> Value:
    """nnx's SpatialPadding, whose default axes are those of an image with no batch."""
    rows = module.count("y_dim", 2)
    columns = module.count("x_dim", 3)
    if x.known_shape is None and (rows, columns) == (2, 3):
        expect.shape(x, ("C", "H", "W"))
    margins = {
        expect.axis(x, rows): _margin(module, "pad_t", "pad_b"),
        expect.axis(x, columns): _margin(module, "pad_l", "pad_r"),
    }
    return ops.pad(x, margins, fill=module.number("val", 0))


@on_tensor
def padding(module: Module, x: Value) -> Value:
    """A negative `pad` goes before slice `index`, and a positive one counts from the end."""
    dimension = module.count("dim")
    sample_rank = module.sample_rank("nInputDim")
    if sample_rank is not None:
        expect.any_sample(x, sample_rank)
        if x.rank != sample_rank:
            dimension += 1
    axis = expect.axis(x, dimension)
    amount = module.integer("pad")
    fill = module.number("value", 0)
    skipped = module.count("index", 1) - 1
    if skipped == 0:
        return ops.pad(x, {axis: (max(-amount, 0), max(amount, 0))}, fill=fill)
    size = expect.known(x, axis)
    cut = size - skipped if amount > 0 else skipped
    if cut == 0:
        return ops.pad(x, {axis: (abs(amount), 0)}, fill=fill)
    first_part = ops.pad(ops.narrow(x, axis, 0, cut), {axis: (0, abs(amount))}, fill=fill)
    if cut == size:
        return first_part
    return ops.concat([first_part, ops.narrow(x, axis, cut, size - cut)], axis)


@on_tensor
def shave_image(module: Module, x: Value) -> Value:
    expect.shape(x, (BATCH, "C", "H", "W"))
    margin = -module.integer("size", least=0)
    return ops.pad(x, {2: (margin, margin), 3: (margin, margin)})


def _resized(module: Module, batch: Value, mode: str) -> Value:
    graph = module.graph
    axes = batch.rank - 2
    if mode == "nearest":
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        attributes = {"coordinate_transformation_mode": "align_corners"}
    sizes: Sequence[Size]
    if module.has("scale_factor"):
        factor = module.count("scale_factor")
        sizes = [size * factor for size in batch.shape[2:]]
        operands = [batch, None, graph.constant([1, 1] + [factor] * axes, BY_NAME["float32"])]
    else:
        counts = [module.count(name) for name in _OUTPUT_SIZE_FIELDS[-axes:]]
        sizes = counts
        target = ops.concat([ops.sizes_of(batch, 0, 2), graph.integers(counts)], 0)
        operands = [batch, None, None, target]
    return graph.add("Resize", operands, (*batch.shape[:2], *sizes), mode=mode, **attributes)


def spatial_upsampling(mode: str) -> Forward:
    def forward(module: Module, x: Value) -> Value:
        return ops.in_rank_of(_resized(module, expect.batch(x, "C", "H", "W"), mode), x)

    return on_tensor(forward)


@on_tensor
def upsampling(module: Module, x: Value) -> Value:
    expect.shape(x, (BATCH, "C", "H", "W"), (BATCH, "C", "T", "H", "W"))
    return _resized(module, x, "linear" if module.get("mode") == "linear" else "nearest")


@on_tensor
def pixel_shuffle(module: Module, x: Value) -> Value:
    factor = module.count("upscaleFactor")
    batch = expect.batch(x, "C", "H", "W")
    count, planes, height, width = batch.shape
    if isinstance(planes, int) and planes % factor**2:
        raise Misfit(f"a multiple of {factor**2} planes", str(x))
    shape = (count, planes // factor**2, height * factor, width * factor)
    y = module.graph.add("DepthToSpace", [batch], shape, blocksize=factor, mode="CRD")
    return ops.in_rank_of(y, x)
