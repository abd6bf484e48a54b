"""The form of a class's function, and decorators for those that take one tensor."""

from collections.abc import Callable
from functools import wraps
from typing import TypeAlias

from tensorpack._formats.torch7.export import expect
from tensorpack._formats.torch7.export.graph import Flow, Value
from tensorpack._formats.torch7.export.module import Module

Forward: TypeAlias = Callable[[Module, Flow], Flow]


def on_tensor(function: Callable[[Module, Value], Flow]) -> Forward:
    """For a class that takes a tensor, and no table."""

    @wraps(function)
    def forward(module: Module, flow: Flow) -> Flow:
        return function(module, expect.tensor(flow))

    return forward


def may_work_in_place(function: Callable[[Module, Value], Value]) -> Forward:
    """For a class whose `inplace` overwrites its input, which other branches may read later."""

    @wraps(function)
    def forward(module: Module, flow: Flow) -> Flow:
        x = expect.tensor(flow)
        y = function(module, x)
        if not module.flag("inplace"):
            return y
        return x if y.name == x.name else x.overwrite(y)

    return forward
