"""Whether the link to a server is slow enough for compressing images, plans and mirrors to pay."""

ZSTD = {"Accept-Encoding": "zstd"}

# zstd compresses images at about a gigabyte a second, so it pays only on a link that is much slower.
_SLOW_BYTES_PER_SECOND = 200e6
_TELLING_BYTES = 256 << 10  # a smaller reply says nothing about the link's speed
# A busy machine makes a fast link look slow now and then. So compression starts only after this many slow
# replies in a row, or one that is this many times too slow. Once a reply has been fast, it takes many more.
_DOUBTS, _DOUBTS_AFTER_FAST = 5, 100
# A compressed reply says little about the link, so a plain one is tried again after this many.
_FIRST_RETRIAL, _LAST_RETRIAL = 64, 4096


class Link:
    """Decides when to ask for compression.

    A client's threads share it without a lock, since a lost update only moves a trial by one reply.
    """

    def __init__(self, compress: bool | None):
        self._forced = compress
        self._doubts: float = _DOUBTS
        self._until_trial = 0  # above 0 while compressing
        self._interval = _FIRST_RETRIAL
        self.received_bytes = 0  # the total size of all batches, plans and mirrors on the wire

    def should_compress(self) -> bool:
        if self._forced is not None:
            return self._forced
        if self._until_trial <= 0:
            return False
        self._until_trial -= 1
        if not self._until_trial:  # send this request plain as the trial, and compress those that follow
            self._until_trial = self._interval
            return False
        return True

    def observe(self, nbytes: int, seconds: float, *, compressed: bool) -> None:
        self.received_bytes += nbytes
        if compressed or nbytes < _TELLING_BYTES:
            return
        slowness = seconds * _SLOW_BYTES_PER_SECOND / nbytes
        if slowness < 1:
            self._doubts, self._until_trial, self._interval = _DOUBTS_AFTER_FAST, 0, _FIRST_RETRIAL
            return
        self._doubts -= min(slowness, _DOUBTS)
        if self._doubts <= 0:
            self._until_trial, self._interval = self._interval, min(4 * self._interval, _LAST_RETRIAL)
