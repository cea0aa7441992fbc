"""Keeps a trainer alive when a file that it has mapped is cut off, or its disk or network mount fails.

Reading such a map raises SIGBUS, which ends the process, and no check beforehand can rule that out. So on
Linux a handler blanks the map and lets the read go on, and the reader asks `FileMap.is_intact` afterwards.
Any other SIGBUS goes to whoever handled it before. Python's own `signal` module cannot do this, since it runs
handlers only after the faulting instruction has been repeated.
"""

import ctypes
import platform
import signal
import sys
import weakref
from typing import Any

from .mapping import FileMap

# The two structures below are laid out as they are on these systems.
_IS_SUPPORTED = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
_SA_SIGINFO = 4


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


class _Fault(ctypes.Structure):
    _fields_ = (
        ("signal", ctypes.c_int),
        ("errno", ctypes.c_int),
        ("code", ctypes.c_int),  # above 0 for a fault, and otherwise a process sent the signal
        ("address", ctypes.c_size_t),
    )


_sigaction = ctypes.PyDLL(None).sigaction  # PyDLL keeps the GIL, which a busy trainer would be slow to return
_watched: "weakref.WeakValueDictionary[int, FileMap]" = weakref.WeakValueDictionary()
_displaced: list[_Action] = []  # the handlers that ours has replaced, newest last


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(_Fault), ctypes.c_void_p)
def _handle(number: int, pointer: Any, _context: int) -> None:
    fault = pointer.contents
    for reference in _watched.valuerefs() if fault.code > 0 else ():
        file = reference()
        if file and 0 <= fault.address - file.address < file.nbytes and file.blank():
            return
    _sigaction(number, ctypes.byref(_displaced.pop() if _displaced else _Action()), None)
    if fault.code <= 0:  # a fault happens again by itself
        signal.raise_signal(number)


_OURS = _Action(handler=ctypes.cast(_handle, ctypes.c_void_p), flags=_SA_SIGINFO)
# The handler stays installed while the interpreter shuts down, so its code must never be freed.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_handle))


def watch(file: FileMap) -> None:
    _watched[id(file)] = file


def arm() -> None:
    """Install the handler. Call this before reading, as DataLoader workers and faulthandler replace it."""
    if _IS_SUPPORTED:
        earlier = _Action()
        _sigaction(signal.SIGBUS, ctypes.byref(_OURS), ctypes.byref(earlier))
        if earlier.handler != _OURS.handler:
            _displaced.append(earlier)
