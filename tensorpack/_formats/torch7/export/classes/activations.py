"""Classes that work on each element alone, and the softmaxes."""

from tensorpack._formats.torch7.export import expect, ops
from tensorpack._formats.torch7.export.classes.kinds import Forward, may_work_in_place, on_tensor
from tensorpack._formats.torch7.export.faults import Inexpressible, Misfit
from tensorpack._formats.torch7.export.graph import Value
from tensorpack._formats.torch7.export.inputs import BATCH
from tensorpack._formats.torch7.export.module import Module
from tensorpack._formats.torch7.export.sizes import product
from tensorpack._formats.torch7.objects import View

_VECTORS_OR_IMAGES = ((BATCH, "C"), (BATCH, "C", "H", "W"), ("C", "H", "W"), ("C",))


def operator(op: str) -> Forward:
    """A class that is exactly one of ONNX's operators."""
    return on_tensor(lambda _module, x: ops.apply(op, x))


@on_tensor
def sqrt(module: Module, x: Value) -> Value:
    """cunn adds `eps` first, and the CPU's code ignores it."""
    eps = module.number("eps", 0) if module.is_on_gpu else 0
    return ops.apply("Sqrt", x + eps if eps else x)


def in_place_operator(op: str) -> Forward:
    return may_work_in_place(lambda _module, x: ops.apply(op, x))


@may_work_in_place
def threshold(module: Module, x: Value) -> Value:
    limit = module.number("threshold", 0)
    below = module.number("val", 0)
    if limit == below == 0:
        return ops.apply("Relu", x)
    return ops.where(ops.greater(x, limit), x, below)


@may_work_in_place
def relu6(_module: Module, x: Value) -> Value:
    return ops.clip(x, 0, 6)


@may_work_in_place
def clipped_relu(module: Module, x: Value) -> Value:
    return ops.clip(x, 0, module.number("ceiling"))


@may_work_in_place
def hard_tanh(module: Module, x: Value) -> Value:
    return ops.clip(x, module.number("min_val", -1), module.number("max_val", 1))


@on_tensor
def clip(module: Module, x: Value) -> Value:
    return ops.clip(x, module.number("minval"), module.number("maxval"))


def _leaky(x: Value, slope: float) -> Value:
    if x.graph.dtype.name == "float64":  # an attribute would round the slope to float32
        return ops.where(ops.greater(x, 0), x, x * slope)
    return ops.apply("LeakyRelu", x, alpha=slope)


@may_work_in_place
def leaky_relu(module: Module, x: Value) -> Value:
    return _leaky(x, module.number("negval", 0.01))


@may_work_in_place
def rrelu(module: Module, x: Value) -> Value:
    return _leaky(x, (module.number("lower") + module.number("upper")) / 2)


@may_work_in_place
def elu(module: Module, x: Value) -> Value:
    alpha = module.number("alpha", 1.0)
    if x.graph.dtype.name == "float64":  # an attribute would round alpha to float32
        return ops.where(ops.greater(x, 0), x, (ops.apply("Exp", x) - 1) * alpha)
    return ops.apply("Elu", x, alpha=alpha)


@on_tensor
def prelu(module: Module, x: Value) -> Value:
    planes = module.integer("nOutputPlane", 0, least=0)
    if not planes:
        return ops.apply("PRelu", x, module.weight("weight", [1]))
    if x.known_shape is None:
        expect.samples(x, planes)
    axis = min(1, x.rank - 1)
    # nn once took three dimensions for one image, and later for a batch of sequences.
    if x.rank == 3 and x.shape[0] == planes != x.shape[1]:
        axis = 0
    expect.shape(x, tuple(planes if other == axis else "?" for other in range(x.rank)))
    return ops.apply("PRelu", x, ops.along(module.weight("weight", [planes]), axis, x.rank))


@on_tensor
def crelu(module: Module, x: Value) -> Value:
    axis = expect.axis(x, 1, module.sample_rank("nInputDims"))
    return ops.apply("Relu", ops.concat([x, ops.apply("Neg", x)], axis))


@on_tensor
def gated_linear_unit(module: Module, x: Value) -> Value:
    axis = expect.axis(x, module.integer("dim", -1))
    half, odd = divmod(expect.known(x, axis), 2)
    if odd:
        raise Misfit(f"an even size in dimension {axis + 1}", str(x))
    return ops.narrow(x, axis, 0, half) * ops.apply("Sigmoid", ops.narrow(x, axis, half, half))


@on_tensor
def soft_plus(module: Module, x: Value) -> Value:
    beta = module.number("beta", 1)
    scaled = x if beta == 1 else x * beta
    soft = ops.apply("Softplus", scaled)
    is_linear = ops.greater(scaled, module.number("threshold", 20))
    return ops.where(is_linear, x, soft if beta == 1 else soft / beta)


@on_tensor
def log_sigmoid(_module: Module, x: Value) -> Value:
    return ops.apply("Neg", ops.apply("Softplus", ops.apply("Neg", x)))


@on_tensor
def hard_shrink(module: Module, x: Value) -> Value:
    return ops.where(ops.greater(ops.apply("Abs", x), module.number("lambda", 0.5)), x, 0)


@on_tensor
def soft_shrink(module: Module, x: Value) -> Value:
    limit = module.number("lambda", 0.5)
    return ops.apply("Sub", x, ops.clip(x, -limit, limit))


@on_tensor
def tanh_shrink(_module: Module, x: Value) -> Value:
    return ops.apply("Sub", x, ops.apply("Tanh", x))


@on_tensor
def square(_module: Module, x: Value) -> Value:
    return ops.apply("Mul", x, x)


@on_tensor
def power(module: Module, x: Value) -> Value:
    return x ** module.number("pow")


@may_work_in_place
def add_constant(module: Module, x: Value) -> Value:
    if not isinstance(module.get("constant_scalar"), View):
        return x + module.number("constant_scalar")
    [size] = module.stored_shape("constant_scalar", rank=1)
    return expect.samples(x, size) + module.weight("constant_scalar")


@may_work_in_place
def mul_constant(module: Module, x: Value) -> Value:
    return x * module.number("constant_scalar")


def _scaled_by_what_is_kept(module: Module, x: Value, is_scaled: bool) -> Value:
    rate = module.number("p", 0.5)
    if rate and module.flag("stochastic_inference"):
        raise Inexpressible("drops values at random even after evaluate()")
    return x * (1 - rate) if rate and is_scaled else x.copy()


@may_work_in_place
def dropout(module: Module, x: Value) -> Value:
    return _scaled_by_what_is_kept(module, x, is_scaled=not module.flag("v2"))


@on_tensor
def plane_dropout(module: Module, x: Value) -> Value:
    return _scaled_by_what_is_kept(module, x, is_scaled=True)


@on_tensor
def white_noise(module: Module, x: Value) -> Value:
    mean = module.number("mean", 0)
    return x + mean if mean else x.copy()


def _over_planes(op: str, x: Value) -> Value:
    """nn takes 1 or 3 dimensions for one sample, and 2 or 4 for a batch."""
    expect.shape(x, *_VECTORS_OR_IMAGES)
    return ops.apply(op, x, axis=0 if x.rank % 2 else 1)


def softmax(op: str) -> Forward:
    return on_tensor(lambda _module, x: _over_planes(op, x))


@on_tensor
def softmin(_module: Module, x: Value) -> Value:
    return _over_planes("Softmax", ops.apply("Neg", x))


def spatial_softmax(op: str) -> Forward:
    def forward(_module: Module, x: Value) -> Value:
        if x.known_shape is None:
            expect.samples(x, "C", "H", "W")
        return _over_planes(op, x)

    return on_tensor(forward)


def volumetric_softmax(op: str) -> Forward:
    def forward(_module: Module, x: Value) -> Value:
        return ops.apply(op, x, axis=expect.samples(x, "C", "T", "H", "W").rank - 4)

    return on_tensor(forward)


def whole_sample_softmax(op: str) -> Forward:
    """Unlike nn's, cudnn's SoftMax and LogSoftMax sum over all the planes and pixels at once."""

    def forward(_module: Module, x: Value) -> Value:
        if expect.shape(x, *_VECTORS_OR_IMAGES).rank <= 2:
            return _over_planes(op, x)
        flat = ops.reshape(x, (*x.shape[:-3], product(x.shape[-3:])))
        return ops.reshape_like(ops.apply(op, flat, axis=flat.rank - 1), x)

    return on_tensor(forward)
