"""One CPU's Intel PT packets, after the Intel SDM, volume 3, chapter "Intel Processor Trace"."""
import struct
from collections import deque
from dataclasses import dataclass

TSC_PER_NS = 3
TSC_PER_CRYSTAL = 120
NOMINAL_RATIO = 30
CORE_RATIO = 45
TIP, ENABLE, DISABLE, FUP = 0x0d, 0x11, 0x01, 0x1d
PSB = b"\x02\x82" * 8


@dataclass(frozen=True)
class Settings:
    """The defaults are those of --timer-resolution Normal."""
    cycles: bool = True
    mtc_shift: int = 0
    return_compression: bool = True
    psb_bytes: int = 2048
    defer_tips: bool = False
    kernel: bool = False
    cpus: int = 0  # None: a stream for each thread.
    overflow: range = range(0)  # The log entries whose packets are dropped.
    start_tsc: int = 3_000_000_000_000


class Encoder:
    """Set `tsc` to the time of a branch, then call the method for it."""

    def __init__(self, settings: Settings):
        self.settings = settings
        self.data = bytearray()
        self.stamps: list[int] = []  # Where the value of each TSC packet is.
        self.tsc = 0
        self.returns: deque[int] = deque(maxlen=64)
        self._counted_tsc = 0
        self._mtc = 0
        self._bits: list[bool] = []
        self._bits_tsc = 0
        self._deferred: list[int] = []
        self._ip = 0
        self._psb_at: int | None = None

    def _count_cycles(self, tsc: int) -> None:
        cycles = (tsc * CORE_RATIO // NOMINAL_RATIO
                  - self._counted_tsc * CORE_RATIO // NOMINAL_RATIO)
        if not self.settings.cycles or cycles <= 0:
            return
        self._counted_tsc = tsc
        self.data.append((cycles & 31) << 3 | (cycles > 31) << 2 | 3)
        cycles >>= 5
        while cycles:
            self.data.append((cycles & 127) << 1 | (cycles > 127))
            cycles >>= 7

    def _put_ip(self, opcode: int, ip: int) -> None:
        differs = ip ^ self._ip
        form, size = ((0, 0) if not ip else (1, 2) if differs < 1 << 16 else
                      (2, 4) if differs < 1 << 32 else (3, 6) if ip < 1 << 47 else (6, 8))
        self.data += bytes([form << 5 | opcode]) + ip.to_bytes(8, "little")[:size]
        self._ip = ip or self._ip

    def flush(self) -> None:
        if self._bits:
            self._count_cycles(self._bits_tsc)
            value = 1
            for bit in self._bits:
                value = value << 1 | bit
            self.data.append(value << 1)
        for ip in self._deferred:
            self._put_ip(TIP, ip)
        self._bits, self._deferred = [], []

    def _tick(self) -> None:
        period = TSC_PER_CRYSTAL << self.settings.mtc_shift
        while self._mtc < self.tsc // period:
            self.flush()
            self._mtc += 1
            self._count_cycles(self._mtc * period)
            self.data += bytes([0x59, self._mtc & 255])

    def _stamp(self) -> None:
        crystal, fast = divmod(self.tsc, TSC_PER_CRYSTAL)
        self.stamps.append(len(self.data) + 1)
        self.data += b"\x19" + self.tsc.to_bytes(7, "little")
        self.data += struct.pack("<BBHxH", 2, 0x73, crystal & 0xffff, fast)
        self._counted_tsc = self.tsc
        self._mtc = crystal >> self.settings.mtc_shift

    def sync(self, ip: int = 0) -> None:
        """A sync point. `ip` is 0 while tracing is off."""
        self.flush()
        self._psb_at = len(self.data)
        self._ip = 0
        self.returns.clear()
        self.data += PSB
        self._stamp()
        self.data += bytes([2, 3, CORE_RATIO, 0, 0x99, 1])
        if ip:
            self._put_ip(FUP, ip)
        self.data += b"\x02\x23"

    def sync_if_due(self, ip: int) -> None:
        if len(self.data) - (self._psb_at or 0) >= self.settings.psb_bytes:
            self._tick()
            self.sync(ip)

    def packet(self, opcode: int, ip: int) -> None:
        self._tick()
        self.flush()
        self._count_cycles(self.tsc)
        self._put_ip(opcode, ip)

    def enable(self, ip: int) -> None:
        if self._psb_at is None:
            self.sync()
        self._stamp()
        self.packet(ENABLE, ip)

    def condition(self, taken: bool) -> None:
        self._tick()
        if not self._bits:
            self._bits_tsc = self.tsc
        self._bits.append(taken)
        if len(self._bits) == 6:
            self.flush()

    def indirect(self, ip: int) -> None:
        self._tick()
        if self.settings.defer_tips and self._bits:
            self._deferred.append(ip)
        else:
            self.packet(TIP, ip)

    def ret(self, ip: int) -> None:
        if self.returns and self.returns.pop() == ip and self.settings.return_compression:
            self.condition(True)
        else:
            self.packet(TIP, ip)

    def overflow(self, ip: int) -> None:
        """Comes out of an overflow at `ip`."""
        self.flush()
        self.returns.clear()
        self.data += b"\x02\xf3"
        self._ip = 0
        self._stamp()
        self._put_ip(FUP, ip)
