"""`Writer`: tensors that come one at a time, to a file."""

import math
import operator
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from tensorpack._api.write import AttrsByName, as_tensor, attach
from tensorpack._base.dtypes import STRING, lookup
from tensorpack._base.errors import TensorPackError, not_found, refusal
from tensorpack._base.notes import warn_of
from tensorpack._formats.table import extension_notes
from tensorpack._io.locate import Location, StorageOptions
from tensorpack._io.output import Output
from tensorpack._io.target import Target
from tensorpack._tensor.core import ByteOrder, Order, Tensor, unread
from tensorpack._tpk.layout.header import ALIGNMENT
from tensorpack._tpk.layout.plan import (
    EncodedRange,
    Plan,
    attribute_run,
    check_name,
    check_shape,
    plan_file,
)
from tensorpack._tpk.writing.assemble import Assembler, check_orders, copy_into_place
from tensorpack._tpk.writing.compress import Compressor


class Writer:
    """Write more tensors than fit in memory. The file appears, whole, on a clean exit or `close`.

    The index comes first in a file, and its size is known only at the end. So the tensors go to a
    temporary file, and are copied once on closing. With `layout={name: (dtype, shape)}` they are
    written in place instead, in any order. Then give their attributes in `attrs`, because the
    `attrs` and `same_as` of `add` change the layout and bring the copy back. So does
    `compress=True`, since a compressed tensor's size cannot be known ahead.

    >>> with tensorpack.Writer("out.tpk") as writer:
    ...     writer.add("wte", np.ones((4, 2), np.float32))
    ...     writer.add("lm_head", same_as="wte")
    >>> list(tensorpack.read("out.tpk"))
    ['wte', 'lm_head']
    """

    def __init__(
        self,
        path: Location,
        *,
        layout: Mapping[str, tuple[Any, Sequence[int]]] | None = None,
        metadata: Mapping[str, Any] | None = None,
        attrs: AttrsByName | None = None,
        order: Order = "C",
        byteorder: ByteOrder = "little",
        align: int = ALIGNMENT,
        compress: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        self._metadata = dict(metadata or {})
        self._attrs = dict(attrs or {})
        self._order = order
        self._byteorder = byteorder
        self._align = align

        self._lock = threading.Lock()
        self._is_open = True
        # The tensors so far, without their values. Each tie is the name that came with the values.
        self._added: dict[str, Tensor] = {}
        # For each added tensor that has any bytes: where they are, and if raw, their checksums.
        self._ranges: dict[str, EncodedRange] = {}
        self._checksums: dict[str, list[int]] = {}

        self._output = Output(Target(path, storage_options))
        self._file_name = self._output.name
        try:
            check_orders(self._file_name, order, byteorder)
            self._layout = None if layout is None else self._declare_all(layout)
            declared = attach(self._file_name, dict(self._layout), attrs) if self._layout else {}
            first_plan = plan_file(self._file_name, declared, self._metadata, align)
            warn_of(self._file_name, extension_notes(self._file_name))
        except BaseException:
            self._output.close()
            raise
        self._assembler = Assembler(self._output)
        self._compressor: Compressor | None = None
        self._declared_offsets = first_plan.offsets
        self._end = first_plan.header.file_size  # a tensor with no declared offset goes here
        if compress:
            self._compressor = Compressor(self._assembler.write_bytes, align)
            self._declared_offsets = {}
            self._end = 0

    def _declare_all(self, layout: Mapping[str, Any]) -> dict[str, Tensor]:
        return {name: self._declare(name, given) for name, given in layout.items()}

    def _declare(self, name: str, given: Any) -> Tensor:
        """A tensor with no values, from the (dtype, shape) that a layout gives for `name`."""
        try:
            dtype = lookup(given[0])
            shape = tuple(map(operator.index, given[1]))
        except TensorPackError as error:
            raise self._misuse(f"in the layout of {name!r}, {error.cause}", error.advice) from None
        except (TypeError, ValueError, LookupError):
            cause = f"the layout of {name!r} is {given!r:.200}, which is not a dtype and a shape"
            raise self._misuse(cause, "Give a pair such as ('float32', (2, 3)).") from None
        if min(shape, default=0) < 0:
            cause = f"the layout of {name!r} has a negative size in its shape {shape}"
            raise self._misuse(cause, "Give the size of every axis.")
        if dtype is STRING:
            cause = f"the layout of {name!r} is of strings, whose length cannot be known ahead"
            raise self._misuse(cause, "Use a Writer with no layout.")
        length = dtype.nbytes(math.prod(shape))
        return Tensor(dtype, shape, length, unread, self._byteorder, self._order)

    def add(
        self,
        name: str,
        array: Any = None,
        *,
        attrs: Mapping[str, Any] | None = None,
        same_as: str | None = None,
    ) -> None:
        """Write one tensor now, or with `same_as` give an earlier tensor a second name."""
        with self._lock:
            self._check_can_add(name)
            if (array is None) == (same_as is None):
                cause = f"tensor {name!r} needs either an array or same_as"
                raise self._misuse(cause, "Give exactly one of them.")
            attrs = attrs or {}
            attribute_run(self._file_name, name, attrs)  # refuse bad attributes now, not on closing
            if same_as is None:
                self._add_values(name, array, dict(attrs))
            else:
                self._add_second_name(name, same_as, dict(attrs))

    def _check_can_add(self, name: str) -> None:
        if not self._is_open:
            raise self._misuse("the writer is closed", "Add every tensor before closing it.")
        check_name(self._file_name, name)
        if name in self._added:
            cause = f"a tensor named {name!r} has already been added"
            raise refusal(
                "duplicate_name", self._file_name, cause, "Give each tensor its own name."
            )

    def _add_values(self, name: str, array: Any, attrs: dict[str, Any]) -> None:
        tensor = as_tensor(self._file_name, name, array, self._order, self._byteorder)
        self._check_fits_layout(name, tensor)
        if tensor.nbytes:
            offset = self._declared_offsets.get(name, self._end)
            encoded = self._compressor.compress(tensor, offset) if self._compressor else None
            if encoded is None:
                encoded = EncodedRange(offset, tensor.nbytes)
                self._checksums[name] = self._assembler.write_tensor(tensor, offset)
            self._ranges[name] = encoded
            self._end = max(self._end, offset + encoded.length)
        self._added[name] = replace(tensor, read_into=unread, attrs=attrs, tie=name)

    def _add_second_name(self, name: str, earlier_name: str, attrs: dict[str, Any]) -> None:
        if earlier_name not in self._added:
            raise not_found(self._file_name, earlier_name, self._added)
        tensor = self._added[earlier_name]
        self._check_fits_layout(name, tensor)
        if tensor.nbytes:
            self._ranges[name] = self._ranges[earlier_name]
        self._added[name] = replace(tensor, attrs=attrs)

    def _check_fits_layout(self, name: str, tensor: Tensor) -> None:
        check_shape(self._file_name, name, tensor.shape)
        if self._layout is None:
            return
        if name not in self._layout:
            raise not_found(self._file_name, name, self._layout)
        declared = self._layout[name]
        if tensor.dtype is not declared.dtype or tensor.shape != declared.shape:
            cause = (
                f"tensor {name!r} is {tensor.dtype.name} {tensor.shape}, "
                f"and the layout says {declared.dtype.name} {declared.shape}"
            )
            raise self._misuse(cause, "Convert the tensor, or correct the layout.")

    def close(self) -> None:
        """Finish the file and put it in place."""
        with self._lock, self._output:
            if self._is_open:
                self._is_open = False
                target = self._output.target
                target.number = target.line.next_number()  # This is the call that writes it.
                self._finish()

    def _finish(self) -> None:
        tensors = attach(self._file_name, self._tensors_in_file_order(), self._attrs)
        plan = plan_file(self._file_name, tensors, self._metadata, self._align)
        if self._compressor is None and self._is_written_in_place(plan):
            # A tied name may come before the name that had the values.
            checksums = {name: self._checksums[str(tensors[name].tie)] for name in plan.offsets}
            self._assembler.finish(plan, tensors, checksums)
        else:
            copy_into_place(self._output, tensors, self._ranges, self._metadata, self._align)

    def _tensors_in_file_order(self) -> dict[str, Tensor]:
        if self._layout is None:
            return dict(self._added)
        missing = [name for name in self._layout if name not in self._added]
        if missing:
            cause = (
                f"nothing was written, because {missing[0]!r} was never added "
                f"(tensors missing from the layout: {len(missing):,} of {len(self._layout):,})"
            )
            raise self._misuse(cause, "Add every tensor of the layout before closing the writer.")
        return {name: self._added[name] for name in self._layout}

    def _is_written_in_place(self, plan: Plan) -> bool:
        """Whether the temporary file is the planned file, but for its header and index."""
        return plan.header.file_size == self._end and all(
            self._ranges[name].offset == offset for name, offset in plan.offsets.items()
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None:
            self._is_open = False  # so that closing discards the file
        self.close()

    def _misuse(self, cause: str, advice: str) -> TensorPackError:
        return refusal("bad_argument", self._file_name, cause, advice)
