"""How a module fails. `trace` turns a fault into the error that the user sees."""

from tensorpack._base.errors import Code

INSTEAD_OF_EXPORT = "'tensorpack pack' still gives its weights, and 'info --layers' its modules."


class Fault(Exception):
    """`clause` continues a sentence that starts with the module, such as "has no weight"."""

    code: Code
    advice: str

    def __init__(self, clause: str) -> None:
        super().__init__(clause)
        self.clause = clause
        self.module = ""  # the innermost module that was running


class Misfit(Fault):
    """The module cannot take its input."""

    code = "bad_argument"
    advice = "Give the shape of each of the network's inputs with --input."

    def __init__(self, wanted: str, given: str) -> None:
        super().__init__(f"takes {wanted}, but gets {given}")


class NeedsSizes(Fault):
    """What the module does depends on something that is not known about its input."""

    code = "bad_argument"
    advice = "Give the shape of each input with --input, as in --input Nx3x224x224."

    def __init__(self, needed: str) -> None:
        super().__init__(f"needs to know {needed}")


class BadModule(Fault):
    """The module's fields make no sense."""

    code = "bad_source"
    advice = "Check that the network runs in Torch7, and save it again."


class Inexpressible(Fault):
    """ONNX has no exact form for what the module does."""

    code = "unsupported"
    advice = INSTEAD_OF_EXPORT


class TooLarge(Fault):
    """The network is past a limit."""

    code = "limit"
    advice = "Export a part of the network with --network."
