"""RLlib's packed values: base64 of an LZ4 frame of a pickle.

The pickle is never loaded. Its opcodes are read as a description of plain data, in which a class or function
is only a name. The few names with which NumPy describes an array say where its bytes are; others are refused.
"""

import base64
import binascii
import pickletools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from replayserve.errors import BadFile

from ...model import Array
from .._containers.input import Input

_START = "BCJNG"  # This is the magic number of an LZ4 frame, in base64.
_MAX_LZ4_RATIO = 256
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_BYTES = {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"}
_LITERALS = _BYTES | {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8")
}
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class NotPlainData(BadFile):
    """A sound pickle that holds more than numbers, text, arrays and collections of those."""


@dataclass
class _Call:
    """A call that the pickle asks for, and that is not made."""

    name: str
    arguments: Any = None
    state: Any = None


def is_packed(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_START)


class Unpacker:
    """Unpacks values. Arrays of one shape differ only in their bytes, so the last layout is tried first."""

    def __init__(self, file: Input) -> None:
        self._file = file
        self._last: tuple[bytes, Array, bytes] | None = None  # An array, between the rest of its pickle.

    def __call__(self, text: str) -> Any:
        content = self._expanded(text)
        if self._last:
            before, like, after = self._last
            fits = len(content) == len(before) + like.nbytes + len(after)
            if fits and content.startswith(before) and content.endswith(after):
                return np.frombuffer(content, like.dtype, like.size, len(before)).reshape(like.shape)
        value, end = _walk(content)
        if isinstance(value, np.ndarray) and value.flags.c_contiguous:
            self._last = content[: end - value.nbytes], value, content[end:]
        return value

    def _expanded(self, text: str) -> bytes:
        try:
            frame = base64.b64decode(text, validate=True)
            size = int.from_bytes(frame[6:14], "little")  # RLlib's frames always state it.
            if size > _MAX_LZ4_RATIO * len(frame):
                raise ValueError("its size is impossible")
            self._file.check_size(size)
            return pa.decompress(frame, size, "lz4", asbytes=True)
        except (binascii.Error, ValueError, OSError) as error:
            raise BadFile(f"is packed, and cut off or damaged ({error})") from error


def described_value(content: bytes) -> Any:
    """The plain data that a pickle describes."""
    return _walk(content)[0]


def _walk(content: bytes) -> tuple[Any, int]:
    """The value, and the offset at which the pickle's last string of bytes ends."""
    if not content.startswith(b"\x80"):
        raise NotPlainData("is packed, but not as RLlib has done since 2020")
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}
    end, previous = 0, ""

    def popped(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    try:
        argument: Any
        for opcode, argument, position in pickletools.genops(content):
            code = opcode.name
            end, previous = (position or 0) if previous in _BYTES else end, code
            if code in _LITERALS or code in _CONSTANTS:
                stack.append(_CONSTANTS.get(code, argument))
            elif code == "MARK":
                marks.append(len(stack))
            elif code in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
                memo[len(memo) if argument is None else argument] = stack[-1]
            # A collection that is referred to twice could hold itself, or double in size at each level.
            elif code in ("BINGET", "LONG_BINGET") and not isinstance(memo[argument], list | tuple | dict):
                stack.append(memo[argument])
            elif code == "TUPLE" or code in _TUPLE_SIZES:
                stack.append(
                    tuple(popped(_TUPLE_SIZES[code] if code != "TUPLE" else len(stack) - marks.pop()))
                )
            elif code in ("EMPTY_LIST", "EMPTY_DICT"):
                stack.append([] if code == "EMPTY_LIST" else {})
            elif code in ("APPEND", "APPENDS"):
                items = popped(1 if code == "APPEND" else len(stack) - marks.pop())
                stack[-1].extend(items)
            elif code in ("SETITEM", "SETITEMS"):
                items = popped(2 if code == "SETITEM" else len(stack) - marks.pop())
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
            elif code in ("GLOBAL", "STACK_GLOBAL"):
                stack.append(_Call(".".join(argument.split() if argument else popped(2))))
            elif code == "REDUCE":
                function, arguments = popped(2)
                is_dict = function.name == "collections.OrderedDict" and not arguments
                stack.append({} if is_dict else _Call(function.name, arguments))
            elif code == "BUILD":
                stack[-2].state = stack[-1]
                stack.pop()
            elif code not in ("PROTO", "FRAME", "READONLY_BUFFER", "STOP"):
                raise NotPlainData(f"is a pickle of more than arrays (it has the opcode {code})")
        return _plain(stack.pop()), end
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise BadFile(f"is packed, and damaged inside ({type(error).__name__}: {error})") from error


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if not isinstance(value, _Call):
        return value
    function = value.name.rpartition(".")[2] if value.name.startswith(("numpy.", "ray.cloudpickle.")) else ""
    if function in ("_frombuffer", "_numpy_frombuffer") and len(value.arguments) == 4:
        data, dtype, shape, order = value.arguments
    elif function == "_frombuffer":  # The axes lie in memory in an order of their own.
        data, dtype, shape, _, axes = value.arguments
        return np.frombuffer(data, _dtype(dtype)).reshape(shape).transpose(axes)
    elif function == "_reconstruct":
        _, shape, dtype, is_fortran, data = value.state
        order = "F" if is_fortran else "C"
    elif function == "scalar":
        return np.frombuffer(value.arguments[1], _dtype(value.arguments[0]))[0]
    else:
        raise NotPlainData(f"is a pickle of more than arrays (it names {value.name!r:.100})")
    return np.frombuffer(data, _dtype(dtype)).reshape(shape, order=order)


def _dtype(call: _Call) -> np.dtype[Any]:
    if call.name != "numpy.dtype" or not re.fullmatch("[biuf][0-9]+", code := call.arguments[0]):
        raise NotPlainData("is a pickle of an array that holds more than numbers")
    return np.dtype(code).newbyteorder(call.state[1])
