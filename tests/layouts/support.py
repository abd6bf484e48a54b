"""What the tests of layouts share."""

import json

import numpy as np

import tensorpack
from tests.support import ROOT

LAYOUTS = ROOT / "fixtures/layouts"
MODELS = sorted(path.name.removesuffix(".torch.npz") for path in LAYOUTS.glob("*.torch.npz"))


def options_for(model):
    path = LAYOUTS / f"{model}.options.json"
    return {"layout": "torch", **(json.loads(path.read_text()) if path.exists() else {})}


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def without_counters(state):
    return {name: array for name, array in state.items() if "num_batches" not in name}


def assert_close(got, want):
    got = without_counters(got)
    assert {name: a.shape for name, a in got.items()} == {name: a.shape for name, a in want.items()}
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=1e-6, err_msg=name)


def written(path, layers):
    """A .tpk of `name: (array, attributes)`."""
    arrays = {name: array for name, (array, _) in layers.items()}
    tensorpack.write(path, arrays, attrs={name: attrs for name, (_, attrs) in layers.items()})
    return path


def messages(report):
    return "\n".join(note.message for note in report.notes)
