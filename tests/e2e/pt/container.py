"""Writes streams and their sideband as perf.data: a file, a pipe's bytes or a folder."""
import os
import struct
from pathlib import Path

from .encoder import NOMINAL_RATIO, TSC_PER_CRYSTAL, TSC_PER_NS, Settings
from .steps import Map, Thread, build_id

PMU_TYPE, EVENT_ID, TIME_SHIFT = 8, 77, 31
MMAP, COMM, EXIT, FORK, AUX, SWITCH = 1, 3, 4, 7, 11, 14
ATTR, BUILD_ID, AUXTRACE_INFO, AUXTRACE, FEATURE = 64, 67, 70, 71, 80
USER, EXEC, SWITCH_OUT, HAS_SIZE = 2, 1 << 13, 1 << 13, 1 << 15
IDS_FEATURE, RELEASE_FEATURE, AUXTRACE_FEATURE = 2, 4, 18
# A piece of a stream: its start and end.
Piece = tuple[int, int]


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def _text(text: str) -> bytes:
    return _padded(os.fsencode(text) + b"\0")


def _record(kind: int, body: bytes, misc: int = 0) -> bytes:
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


class Recording:
    """Tests may change the public fields before they write it."""

    def __init__(self, settings: Settings, command: str):
        self.settings = settings
        self.streams: dict[int, bytes] = {}  # By tid or CPU.
        self.pieces: dict[int, list[Piece]] = {}  # What perf saved, if not the whole in one.
        self.stamps: dict[int, list[int]] = {}  # Where their TSC values are.
        self.snapshot_mode = False
        self.trace_type = 1
        self.build_ids: dict[str, bytes] = {}
        self.times_ns: dict[int, int] = {}  # Of the log's branches, by index.
        self.end_tsc = 0
        self.threads: list[Thread] = []
        self._command = command
        self._sideband: list[bytes] = []
        self._kernel: dict[str, bytes] = {}

    @staticmethod
    def time_ns(tsc: int) -> int:
        """On perf's clock."""
        return tsc * ((1 << TIME_SHIFT) // TSC_PER_NS) >> TIME_SHIFT

    def _add(self, kind: int, body: bytes, tsc: int, pid: int, tid: int, cpu: int = 0,
             misc: int = 0) -> None:
        trailer = struct.pack("<iiQIxxxxQ", pid, tid, self.time_ns(tsc), cpu, EVENT_ID)
        self._sideband.append(_record(kind, body + trailer, misc))

    def add_thread(self, tsc: int, thread: Thread) -> None:
        pid, tid, parent = thread
        if self.threads:
            creator = parent if pid == tid else pid
            body = struct.pack("<iiiiQ", pid, creator, tid, creator, self.time_ns(tsc))
            self._add(FORK, body, tsc, pid, tid)
        else:
            self._add(COMM, struct.pack("<ii", pid, tid) + _text(self._command), tsc, pid, tid)
        self.threads.append(thread)

    def add_exec(self, tsc: int, pid: int) -> None:
        self._add(COMM, struct.pack("<ii", pid, pid) + _text("again"), tsc, pid, pid, misc=EXEC)

    def add_map(self, tsc: int, mapping: Map) -> None:
        pid, start, end, offset, path = mapping
        body = struct.pack("<iiQQQ", pid, pid, start, end - start, offset) + _text(path)
        self._add(MMAP, body, tsc, pid, pid, misc=USER)
        if path.startswith("/") and build_id(path):
            self.build_ids[path] = build_id(path)

    def add_switch(self, tsc: int, pid: int, tid: int, cpu: int, leaves: bool) -> None:
        self._add(SWITCH, b"", tsc, pid, tid, cpu, SWITCH_OUT * leaves)

    def add_truncation(self, tid: int, offset: int) -> None:
        """The kernel had to stop the trace after this many bytes."""
        self._add(AUX, struct.pack("<QQQ", 0, offset, 1), self.end_tsc, tid, tid)

    def add_kernel(self, address: int, functions: dict[str, bytes]) -> None:
        code = b"".join(body.ljust(16, b"\xcc") for body in functions.values())
        header = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack(
            "<HHIQQQIHHHHHH", 4, 62, 1, 0, 64, 0, 0, 64, 56, 1, 0, 0, 0)
        segment = struct.pack("<IIQQQQQQ", 1, 7, 120, address, 0, len(code), len(code), 8)
        names = [f"{address + 16 * i:x} T {name}\n" for i, name in enumerate([*functions, "_end"])]
        self._kernel = {"kcore": header + segment + code, "kallsyms": "".join(names).encode()}

    def repeat(self, rounds: int) -> None:
        """Each round comes whole laps of the 16-bit crystal counter later: only TSCs change."""
        lap = TSC_PER_CRYSTAL << 16
        period = -((self.settings.start_tsc - self.end_tsc) // lap) * lap
        for key, stream in self.streams.items():
            data = bytearray(stream * rounds)
            for number in range(rounds):
                for at in self.stamps[key]:
                    tsc = int.from_bytes(stream[at:at + 7], "little") + number * period
                    at += number * len(stream)
                    data[at:at + 7] = tsc.to_bytes(7, "little")
            self.streams[key] = bytes(data)
        self.end_tsc += (rounds - 1) * period

    def _attr(self) -> bytes:
        settings = self.settings
        config = (0x2601 | settings.cycles << 1 | settings.mtc_shift << 14
                  | (not settings.return_compression) << 11)
        sample_type = 0x10087  # IP, TID, TIME, CPU and IDENTIFIER.
        # exclude_kernel, exclude_hv, sample_id_all and context_switch.
        flags = (not settings.kernel) << 5 | 1 << 6 | 1 << 18 | bool(settings.cpus) << 26
        return struct.pack("<IIQQQQQ", PMU_TYPE, 112, config, 1, sample_type, 4, flags).ljust(
            112, b"\0")

    def _read_tsc(self, key: int, end: int) -> int:
        """When perf read a stream up to `end`: at its last timestamp, or when all was over."""
        stream = self.streams[key]
        stamps = [at for at in self.stamps[key] if at < end < len(stream)]
        return int.from_bytes(stream[stamps[-1]:][:7], "little") if stamps else self.end_tsc

    def _records(self) -> bytes:
        per_cpu = bool(self.settings.cpus)
        info = [self.trace_type, PMU_TYPE, TIME_SHIFT, (1 << TIME_SHIFT) // TSC_PER_NS, 0, 1, 0x400,
                0x800, 2 * per_cpu, self.snapshot_mode, per_cpu, 0x200, 0x3c000, TSC_PER_CRYSTAL,
                1, 2, NOMINAL_RATIO, 0]
        records = [_record(AUXTRACE_INFO, struct.pack(f"<{len(info)}Q", *info)), *self._sideband]
        for index, (key, stream) in enumerate(self.streams.items()):
            tid, cpu = (self.threads[0].tid, key) if per_cpu else (key, -1)
            for start, end in self.pieces.get(key, [(0, len(stream))]):
                data = _padded(stream[start:end])
                body = struct.pack("<QQQIiixxxx", len(data), start, self._read_tsc(key, end), index,
                                   tid, cpu)
                records += [_record(AUXTRACE, body), data]
        for pid, tid, parent in self.threads:
            time = self.time_ns(self.end_tsc)
            body = struct.pack("<iiiiQ", pid, parent, tid, parent, time)
            records.append(_record(EXIT, body + struct.pack("<iiQQQ", pid, tid, time, 0, EVENT_ID)))
        return b"".join(records)

    def _id_records(self) -> bytes:
        return b"".join(
            _record(BUILD_ID, struct.pack("<i20sI", -1, value, len(value)) + _text(path),
                    USER | HAS_SIZE) for path, value in self.build_ids.items())

    @staticmethod
    def _release() -> bytes:
        release = _text(os.uname().release)
        return struct.pack("<I", len(release)) + release

    def as_file(self) -> bytes:
        records = self._records()
        features = {IDS_FEATURE: self._id_records(), RELEASE_FEATURE: self._release(),
                    AUXTRACE_FEATURE: bytes(8)}
        data_at = 104 + 8 + 128
        header = struct.pack("<8s9Q24x", b"PERFILE2", 104, 128, 112, 128, data_at, len(records), 0,
                             0, sum(1 << bit for bit in features))
        table, at = b"", data_at + len(records) + 16 * len(features)
        for section in features.values():
            table += struct.pack("<QQ", at, len(section))
            at += len(section)
        events = struct.pack("<Q", EVENT_ID) + self._attr() + struct.pack("<QQ", 104, 8)
        return b"".join([header, events, records, table, *features.values()])

    def as_pipe(self) -> bytes:
        return b"".join([
            struct.pack("<8sQ", b"PERFILE2", 16),
            _record(ATTR, self._attr() + struct.pack("<Q", EVENT_ID)),
            _record(FEATURE, _padded(struct.pack("<Q", RELEASE_FEATURE) + self._release())),
            self._id_records(), self._records()])

    def write(self, path: Path) -> Path:
        """A folder if it holds the kernel's code, as with `perf record --kcore`."""
        if self._kernel:
            (path / "kcore_dir").mkdir(parents=True)
        for name, content in self._kernel.items():
            (path / "kcore_dir" / name).write_bytes(content)
        (path / "data" if self._kernel else path).write_bytes(self.as_file())
        return path
