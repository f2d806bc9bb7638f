"""Turns an uncompressed little-endian trace-cmd file into what a big-endian machine would write."""
import re

# The ids of sections in version 7, and of the options that point to them.
OPTIONS, BUFFER, CPU_COUNT = 0, 3, 8
HEADERS, FTRACE_EVENTS, EVENTS, KALLSYMS, PRINTK, COMMAND_LINES = range(16, 22)


class Turner:
    def __init__(self, data: bytes):
        self.data, self.at, self.page_size = bytearray(data), 0, 0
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

    def pages(self) -> None:
        start, size = self.number(8), self.number(8)
        for at in range(start, start + size, self.page_size):
            self.page(at)

    def description(self, part: int) -> None:
        if part == HEADERS:
            for _ in "header_page", "header_event":
                self.skip_string()
                self.text(8)
        elif part == FTRACE_EVENTS:
            self.formats()
        elif part == EVENTS:
            for _ in range(self.number(4)):
                self.skip_string()
                self.formats()
        else:
            self.text(8 if part == COMMAND_LINES else 4)

    def version_6(self) -> None:
        for part in range(HEADERS, COMMAND_LINES + 1):
            self.description(part)
        cpus = self.number(4)
        if self.data.startswith(b"options", self.at):
            self.skip_string()
            while self.number(2):
                self.text(4)
        self.skip_string()
        for _ in range(cpus):
            self.pages()
        if self.data.find(b"[", self.at + 8, self.at + 80) >= 0:
            self.text(8)  # The clock.

    def option(self) -> None:
        option, size = self.number(2), self.number(4)
        self.number(4 if option == CPU_COUNT else 8)
        assert size in (4, 8) or option == BUFFER
        if option == BUFFER:
            self.skip_string()  # Its name,
            self.skip_string()  # and its clock.
            self.number(4)
            for _ in range(self.number(4)):
                self.number(4)
                self.pages()

    def version_7(self) -> None:
        self.skip_string()  # The compression,
        self.skip_string()  # and its version.
        self.number(8)
        while self.at < len(self.data):
            section, _, _, size = (self.number(width) for width in (2, 2, 4, 8))
            end = self.at + size
            if section >= HEADERS:
                self.description(section)
            while section == OPTIONS and self.at < end:
                self.option()
            self.at = end


def big_endian(data: bytes) -> bytes:
    """The file is of a 64-bit kernel, and has only the options that say where its parts are."""
    file = Turner(data)
    file.data[12], file.at = 1, 14
    file.page_size = file.number(4)
    {b"6": file.version_6, b"7": file.version_7}[data[10:11]]()
    return bytes(file.data)
