"""Small FXT files with exactly the calls that a test wants."""
import struct
from pathlib import Path

PID = 100
Call = tuple[int, bytes, int, int]  # Thread id, name, start, duration. Callers come first.


def _record(header: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 8)
    return struct.pack("<Q", header | (1 + len(body) // 8) << 4) + body


def _inline(text: bytes) -> int:
    return 0x8000 | len(text)


def _thread(tid: int, name: bytes) -> bytes:
    argument = struct.pack("<Q8sQ", 8 | 3 << 4 | _inline(b"process") << 16, b"process", PID)
    body = struct.pack("<Q", tid) + name + bytes(-len(name) % 8) + argument
    return _record(7 | 2 << 16 | _inline(name) << 24 | 1 << 40, body)


def _call(tid: int, name: bytes, start: int, duration: int) -> bytes:
    body = struct.pack("<QQQ", start, PID, tid) + name + bytes(-len(name) % 8)
    return _record(4 | 4 << 16 | _inline(name) << 48, body + struct.pack("<Q", start + duration))


def write_trace(path: Path, threads: dict[int, bytes], calls: list[Call]) -> Path:
    records = [struct.pack("<Q", 0x0016547846040010)]
    records += [_thread(tid, name) for tid, name in threads.items()]
    path.write_bytes(b"".join(records + [_call(*call) for call in calls]))
    return path


def write_requests(path: Path) -> Path:
    """A millisecond in which `server` handles ten requests, of which the seventh is slow."""
    calls = [(1, b"main", 0, 1_000_000), (2, b"idle", 0, 1_000_000)]
    for i in range(10):
        start, slow = i * 100_000 + 10_000, i == 6
        calls += [(1, b"handle", start, 80_000 if slow else 20_000),
                  (1, b"parse", start + 1_000, 5_000)]
        calls += [(1, b"fsync", start + 10_000, 60_000)] * slow
    return write_trace(path, {1: b"server", 2: b"helper"}, calls)
