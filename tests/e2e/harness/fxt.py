"""A small FXT reader that shares nothing with rearview's. Good for about a million spans."""
import gzip
import struct
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

INSTANT, BEGIN, END, COMPLETE = 0, 2, 3, 4


@dataclass(eq=False, slots=True)
class Instant:
    name: str
    category: str
    pid: int
    tid: int
    start_ns: int
    args: dict[str, Any]


@dataclass(eq=False, slots=True)
class Span(Instant):
    """`args` has those of both ends. `end_ns` is None if the file never closes the span."""
    end_ns: int | None = None
    parent: Optional["Span"] = field(default=None, repr=False)
    depth: int = 0
    resumed: bool = False  # A coroutine's frame that goes on, and no new call.

    @property
    def path(self) -> list[str]:
        """The names from the outermost caller down to this span."""
        names = []
        span: Span | None = self
        while span:
            names.append(span.name)
            span = span.parent
        return names[::-1]


class _Record:
    def __init__(self, data: bytes, at: int, strings: dict[int, str]):
        self.data, self.at, self.strings = data, at, strings

    def take(self, layout: str = "<Q") -> Any:
        self.at += 8
        return struct.unpack_from(layout, self.data, self.at - 8)[0]

    def text(self, ref: int) -> str:
        if not ref & 0x8000:
            return self.strings[ref]
        start, size = self.at, ref & 0x7fff
        self.at += (size + 7) & ~7
        return self.data[start:start + size].decode(errors="replace")

    def args(self, count: int) -> dict[str, Any]:
        args = {}
        for _ in range(count):
            start, header = self.at, self.take()
            kind, name, value = header & 15, self.text(header >> 16 & 0xffff), header >> 32
            if kind == 6:
                value = self.text(value & 0xffff)
            elif kind in (3, 4, 5, 7, 8):
                value = self.take({3: "<q", 5: "<d"}.get(kind, "<Q"))
            elif kind == 1:
                value -= (value & 1 << 31) << 1
            args[name] = value
            self.at = start + 8 * (header >> 4 & 0xfff)
        return args


class Trace:
    def __init__(self, path: Path):
        self.spans: list[Span] = []
        self.instants: list[Instant] = []
        self.process_names: dict[int, str] = {}
        self.thread_names: dict[int, str] = {}
        self.stray_ends = 0
        self._strings = {0: ""}
        self._threads: dict[int, tuple[int, int]] = {}
        self._edges: list[tuple[int, Span]] = []
        self._ticks_per_second = 10**9
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        at = 0
        while at < len(data):
            record = _Record(data, at, self._strings)
            header = record.take()
            size = 8 * (header >> 4 & 0xfff)
            assert 0 < size <= len(data) - at, f"{path}: bad record at byte {at}"
            self._read(header, record)
            at += size
        self._nest()

    def _read(self, header: int, record: _Record) -> None:
        kind = header & 15
        if kind == 4:
            self._read_event(header, record)
        elif kind == 1:
            self._ticks_per_second = record.take()
        elif kind == 2:
            self._strings[header >> 16 & 0x7fff] = record.text(0x8000 | header >> 32 & 0x7fff)
        elif kind == 3:
            self._threads[header >> 16 & 0xff] = record.take(), record.take()
        elif kind == 7:
            names = self.process_names if header >> 16 & 0xff == 1 else self.thread_names
            identity = record.take()
            names[identity] = record.text(header >> 24 & 0xffff)

    def _read_event(self, header: int, record: _Record) -> None:
        kind, thread = header >> 16 & 15, header >> 24 & 0xff
        time = record.take() * 10**9 // self._ticks_per_second
        pid, tid = self._threads[thread] if thread else (record.take(), record.take())
        category, name = record.text(header >> 32 & 0xffff), record.text(header >> 48)
        args = record.args(header >> 20 & 15)
        if kind == INSTANT:
            self.instants.append(Instant(name, category, pid, tid, time, args))
        elif kind in (BEGIN, END, COMPLETE):
            span = Span(name, category, pid, tid, time, args, resumed="continued" in args)
            if kind == COMPLETE:
                span.end_ns = record.take() * 10**9 // self._ticks_per_second
            self._edges.append((kind, span))

    def _nest(self) -> None:
        """Goes by time, and by the file's order among equal times, as Perfetto does."""
        stacks: dict[int, list[Span]] = defaultdict(list)
        for kind, span in sorted(self._edges, key=lambda edge: edge[1].start_ns):
            stack = stacks[span.tid]
            while stack and (end := stack[-1].end_ns) is not None and end <= span.start_ns:
                stack.pop()
            if kind != END:
                span.parent = stack[-1] if stack else None
                span.depth = len(stack)
                stack.append(span)
                self.spans.append(span)
            elif stack:
                stack[-1].args.update(span.args)
                stack.pop().end_ns = span.start_ns
            else:
                self.stray_ends += 1

    def named(self, name: str) -> list[Span]:
        return [span for span in self.spans if span.name == name and not span.resumed]

    def counts(self) -> Counter[str]:
        return Counter(span.name for span in self.spans if not span.resumed)

    def parents(self, name: str) -> Counter[str | None]:
        """How many spans of this name lie directly under each other name."""
        return Counter(span.parent.name if span.parent else None for span in self.named(name))
