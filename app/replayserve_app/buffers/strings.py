"""The strings of a buffer's text columns. Each is held once, and only while a step uses it."""

from collections import Counter
from collections.abc import Iterable

from ..model import Array

_OVERHEAD_BYTES = 200  # a string's object, and its entries in a pool


class StringPool:
    """Numbers strings and counts their uses. The number of a string that is dropped goes to a later one.

    Number 0 is the empty string, which is never dropped, so that rows of zeros need no count.
    """

    def __init__(self) -> None:
        self.strings = [""]  # by number
        self.nbytes = 0
        self._numbers = {"": 0}
        self._uses = [0]
        self._free: list[int] = []

    def hold(self, rows: Array) -> list[int]:
        """Count a use of each row's string, and return their numbers."""
        strings = rows.tolist()
        for string, uses in Counter(strings).items():
            number = self._numbers[string] if string in self._numbers else self._enter(string)
            self._uses[number] += uses
        return [self._numbers[string] for string in strings]

    def release(self, numbers: Array) -> None:
        for number, uses in Counter(numbers.tolist()).items():
            self._uses[number] -= uses
            if number and not self._uses[number]:
                string, self.strings[number] = self.strings[number], ""
                del self._numbers[string]
                self._free.append(number)
                self.nbytes -= _bytes_of(string)

    def growth(self, held: Iterable[Array], released: Iterable[Array]) -> int:
        """Predict how much `nbytes` grows by holding some rows and then releasing some numbers."""
        arriving = {string for rows in held for string in rows.tolist()}
        leaving = Counter(number for numbers in released for number in numbers.tolist() if number)
        dropped = {self.strings[number] for number, uses in leaving.items() if uses == self._uses[number]}
        new = (string for string in arriving if string not in self._numbers)
        return sum(map(_bytes_of, new)) - sum(map(_bytes_of, dropped - arriving))

    def _enter(self, string: str) -> int:
        if not self._free:
            self._free.append(len(self.strings))
            self.strings.append("")
            self._uses.append(0)
        number = self._numbers[string] = self._free.pop()
        self.strings[number] = string
        self.nbytes += _bytes_of(string)
        return number


def _bytes_of(string: str) -> int:
    # Beyond ASCII, a character takes up to 4 bytes, and as many again once Python has cached its UTF-8.
    return _OVERHEAD_BYTES + len(string) * (1 if string.isascii() else 8)
