"""Writes FXT as another producer would, straight from the format's specification."""
import struct
from pathlib import Path

INSTANT, COUNTER, BEGIN, END, COMPLETE = range(5)
RUNNING, BLOCKED = 1, 3


def _text(text: str | bytes) -> tuple[int, bytes]:
    data = text.encode() if isinstance(text, str) else text
    return (0x8000 | len(data) if data else 0), data + bytes(-len(data) % 8)


def _words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}Q", *words)


def _sized(header: int, body: bytes) -> bytes:
    return _words(header | (1 + len(body) // 8) << 4) + body


def _argument(name: str, value: int, kind: int = 3) -> bytes:
    reference, text = _text(name)
    return _sized(kind | reference << 16, text + _words(value % 2**64))


class Builder:
    def __init__(self) -> None:
        self.data = _words(0x0016547846040010)

    def record(self, header: int, body: bytes = b"") -> None:
        self.data += _sized(header, body)

    def provider(self, number: int, ticks_per_second: int) -> None:
        self.record(2 << 16 | number << 20)
        self.record(1, _words(ticks_per_second))

    def string(self, index: int, text: str) -> None:
        self.record(2 | index << 16 | len(text) << 32, _text(text)[1])

    def thread(self, tid: int, name: str | bytes, pid: int = 1) -> None:
        reference, text = _text(name)
        self.record(7 | 2 << 16 | reference << 24 | 1 << 40,
                    _words(tid) + text + _argument("process", pid, kind=8))

    def event(self, kind: int, name: str | bytes | int, time: int, last: int | None = None,
              tid: int = 1, **arguments: int) -> None:
        reference, text = (name, b"") if isinstance(name, int) else _text(name)
        body = _words(time, 1, tid) + text
        body += b"".join(_argument(*item) for item in arguments.items())
        self.record(4 | kind << 16 | len(arguments) << 20 | reference << 48,
                    body + (b"" if last is None else _words(last)))

    def call(self, name: str | bytes | int, start: int, end: int, tid: int = 1) -> None:
        self.event(COMPLETE, name, start, end, tid)

    def switch(self, time: int, cpu: int, leaving: int, state: int, coming: int) -> None:
        self.record(8 | cpu << 20 | state << 36 | 1 << 60, _words(time, leaving, coming))

    def wakeup(self, time: int, cpu: int, tid: int, waker: int) -> None:
        self.record(8 | 1 << 16 | cpu << 20 | 2 << 60,
                    _words(time, tid) + _argument("waker", waker, kind=8))

    def save(self, folder: Path, name: str = "trace.fxt") -> str:
        (folder / name).write_bytes(self.data)
        return name
