"""JAX's arrays, keys, shardings and pytrees, with Flax and Optax."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.core import FrozenDict
from flax.training.train_state import TrainState
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import tensorpack
from tests.support import facts, python, refused
from tests.values.same import round_trip, saved

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
pytestmark = pytest.mark.filterwarnings("error::tensorpack.TensorPackWarning")

BATCH = np.linspace(-1, 1, 32, dtype=np.float32).reshape(8, 4)


def bits(tree):
    def of(leaf):
        is_key = jax.dtypes.issubdtype(jnp.asarray(leaf).dtype, jax.dtypes.prng_key)
        return type(leaf), facts(jax.random.key_data(leaf) if is_key else leaf)

    return [(path, of(leaf)) for path, leaf in jax.tree.leaves_with_path(tree)]


class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dense(8, param_dtype=jnp.bfloat16)(x)
        return nn.Dense(1)(nn.Dropout(0.5, deterministic=False)(x))


class State(TrainState):
    key: jax.Array


def fresh(seed):
    key = jax.random.key(seed)
    params = Net().init({"params": key, "dropout": key}, BATCH)["params"]
    adam = optax.chain(optax.clip(1), optax.adam(optax.cosine_decay_schedule(0.1, 9)))
    return State.create(apply_fn=Net().apply, params=params, tx=adam, key=key)


@jax.jit
def step(state):
    key, dropout = jax.random.split(state.key)

    def loss(params):
        return (state.apply_fn({"params": params}, BATCH, rngs={"dropout": dropout}) ** 2).mean()

    return state.apply_gradients(grads=jax.grad(loss)(state.params), key=key)


@pytest.mark.parametrize("example", [fresh, lambda seed: jax.eval_shape(fresh, seed)])
def test_a_train_state_with_adam_resumes_bit_identically(example, tmp_path):
    state = step(step(fresh(0)))
    like = example(1)
    with tensorpack.Checkpoints(tmp_path) as run:
        run.save(state.step, state)
        resumed = run.restore(like=like)
    assert jax.tree.structure(resumed) == jax.tree.structure(like)
    assert bits(resumed) == bits(state)
    assert bits(step(resumed)) == bits(step(state))


def test_the_state_of_an_nnx_model_and_its_optimizer_comes_back():
    def start(seed):
        rngs = nnx.Rngs(seed)
        model = nnx.Sequential(nnx.Linear(4, 2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
        return nnx.state((model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)))

    assert bits(round_trip(start(0), like=start(1))) == bits(start(0))


@jax.tree_util.register_pytree_node_class
class Pair:
    def __init__(self, first, second):
        self.parts = (first, second)

    def tree_flatten(self):
        return self.parts, None

    @classmethod
    def tree_unflatten(cls, _, parts):
        return cls(*parts)


def test_any_registered_pytree_comes_back_by_like_and_otherwise_as_dicts():
    state = Pair(FrozenDict({"b": jnp.ones(2), "a": None}), jax.nn.relu)
    like = Pair(FrozenDict({"b": jnp.zeros(2), "a": None}), jax.nn.gelu)
    frozen, function = round_trip(state, like=like).parts
    assert (type(frozen), frozen["b"].tolist(), function) == (FrozenDict, [1, 1], jax.nn.gelu)
    with pytest.warns(tensorpack.TensorPackWarning, match="2 classes"):
        assert facts(round_trip(state)[0]["b"]) == facts(np.ones(2, "f4"))


def test_each_array_takes_the_sharding_of_like():
    mesh = Mesh(np.array(jax.devices()), "x")
    rows, columns = (NamedSharding(mesh, PartitionSpec(*spec)) for spec in (["x"], [None, "x"]))
    state = {"w": jax.device_put(BATCH, rows), "key": jax.random.split(jax.random.key(0), 4)}
    like = {
        "w": jax.ShapeDtypeStruct(BATCH.shape, BATCH.dtype, sharding=columns),
        "key": jax.device_put(jax.random.split(jax.random.key(1), 4), rows),
    }
    got = round_trip(state, like=like)
    assert (got["w"].sharding, got["key"].sharding) == (columns, rows)
    assert bits(got) == bits(state)


def test_an_array_stays_free_to_move_and_a_scalar_stays_weak():
    state = [jnp.ones(2), jnp.asarray(0.1), jnp.float32(0.1), jnp.asarray(2)]
    got = round_trip(state, like=[jnp.zeros(2), jnp.float32(0), jnp.asarray(0.0), 0])
    assert [(a.committed, a.weak_type) for a in got] == [(False, a.weak_type) for a in state]
    assert bits(got) == bits(state)


def test_a_save_in_the_background_outlives_a_donated_array(tmp_path):
    weights = jnp.arange(100_000.0)
    future = tensorpack.save(tmp_path / "a.tpk", weights, background=True)
    jax.jit(lambda w: w * 0, donate_argnums=0)(weights).block_until_ready()
    future.result()
    assert (tensorpack.restore(tmp_path / "a.tpk") == np.arange(100_000.0)).all()
    with refused("cannot_represent", "deleted"):
        gone = jnp.ones(2)
        gone.delete()
        saved(gone)


@pytest.mark.parametrize(
    ("state", "like", "words"),
    [
        (jnp.ones(2), jnp.ones(3), "'a' is float32 2, and like has float32 3"),
        (np.ones(2), jnp.ones(2), "'a' is float64 2, and like has float32 2"),
        (np.ones(2), jax.ShapeDtypeStruct((2,), np.float64), "only with jax_enable_x64"),
        (jax.random.PRNGKey(0), jax.random.key(0), "'a' is no key"),
        (jax.random.key(0, impl="rbg"), jax.random.key(0), "'a' is key<rbg> scalar"),
    ],
)
def test_nothing_is_rounded_or_reshaped_to_fit(state, like, words):
    with refused("bad_argument", words):
        round_trip({"a": state}, like={"a": like})


def test_without_like_an_array_is_numpys_and_jax_is_not_imported(tmp_path):
    path = tmp_path / "a.tpk"
    tensorpack.save(path, [jnp.ones(2), jax.random.key(7, impl="rbg")])
    array, key = tensorpack.restore(path)
    assert (type(array), key) == (np.ndarray, jax.random.key(7, impl="rbg"))
    code = "import sys, tensorpack; print(tensorpack.restore(sys.argv[1])[1], 'jax' in sys.modules)"
    done = python(code, path)
    assert done.stdout == "[0 7 0 7] False\n"
    assert "JAX has not been imported" in done.stderr
