"""Turns a little-endian trace-cmd file of version 6 into what a big-endian machine would write."""
import re


class Turner:
    def __init__(self, data: bytes):
        self.data, self.at = bytearray(data), 0
        self.numbers: dict[int, list[tuple[int, int]]] = {}  # Offsets and sizes, by event id.

    def turn(self, at: int, size: int) -> int:
        value = int.from_bytes(self.data[at:at + size], "little")
        self.data[at:at + size] = value.to_bytes(size, "big")
        return value

    def number(self, size: int) -> int:
        self.at += size
        return self.turn(self.at - size, size)

    def skip_string(self) -> None:
        self.at = self.data.index(0, self.at) + 1

    def text(self, size: int) -> str:
        length = self.number(size)
        self.at += length
        return self.data[self.at - length:self.at].decode(errors="replace")

    def formats(self) -> None:
        for _ in range(self.number(4)):
            text = self.text(8)
            fields = re.findall(r"field:(.*);\s*offset:(\d+);\s*size:(\d+)", text)
            self.numbers[int(re.findall(r"ID: (\d+)", text)[0])] = [
                (int(offset), int(size)) for name, offset, size in fields if name[-1] != "]"]

    def page(self, at: int) -> None:
        self.turn(at, 8)
        end = at + 16 + self.turn(at + 8, 8) % (1 << 30)
        at += 16
        while at < end:
            delta, kind = divmod(self.turn(at, 4), 32)
            self.data[at:at + 4] = (kind << 27 | delta).to_bytes(4, "big")
            size = 4 * kind if 0 < kind < 29 else self.turn(at + 4, 4)
            if kind < 29:
                start = at + (4 if kind else 8)
                for offset, width in self.numbers[self.data[start] | self.data[start + 1] << 8]:
                    self.turn(start + offset, width)
            at += 8 if kind > 29 else 4 + size


def big_endian(data: bytes) -> bytes:
    """The file is of a 64-bit kernel, and has no options that hold numbers."""
    file = Turner(data)
    file.data[12], file.at = 1, 14
    page_size = file.number(4)
    for _ in "header_page", "header_event":
        file.skip_string()
        file.text(8)
    file.formats()
    for _ in range(file.number(4)):
        file.skip_string()
        file.formats()
    for size in 4, 4, 8:
        file.text(size)
    cpus = file.number(4)
    if file.data.startswith(b"options", file.at):
        file.skip_string()
        while file.number(2):
            file.text(4)
    file.skip_string()
    for _ in range(cpus):
        start, size = file.number(8), file.number(8)
        for at in range(start, start + size, page_size):
            file.page(at)
    if file.data.find(b"[", file.at + 8, file.at + 80) >= 0:
        file.text(8)  # The clock.
    return bytes(file.data)
