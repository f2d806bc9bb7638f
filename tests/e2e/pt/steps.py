"""What a program did, from pt-step's log; and its calls, told from the stack pointer alone."""
import functools
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness import need_tool


class Branch(NamedTuple):
    kind: str
    tid: int
    source: int
    next: int
    target: int
    sp: int
    instructions: int


class Map(NamedTuple):
    pid: int
    start: int
    end: int
    offset: int
    path: str


class Thread(NamedTuple):
    pid: int
    tid: int
    parent: int


class Exec(NamedTuple):
    pid: int


Entry = Branch | Map | Thread | Exec


class Call(NamedTuple):
    path: tuple[str, ...]
    entry: int  # Its index in the log.


def _output(*words: str | Path) -> list[list[str]]:
    text = subprocess.run(words, check=True, capture_output=True, text=True).stdout
    return [line.split() for line in text.splitlines()]


@functools.cache
def build_id(path: str) -> bytes:
    lines = _output(need_tool("readelf"), "-n", path)
    return next((bytes.fromhex(line[-1]) for line in lines if line[:2] == ["Build", "ID:"]), b"")


@dataclass
class Steps:
    program: Path
    log: list[Entry]

    @functools.cached_property
    def functions(self) -> dict[int, str]:
        """Those of the program's own source, by link-time address."""
        lines = _output(need_tool("nm"), "--defined-only", "--line-numbers", self.program)
        return {int(line[0], 16): line[2] for line in lines
                if len(line) == 4 and line[1] in "tT" and "/tests/programs/" in line[3]
                and not line[2].endswith(".cold")}

    def _bias(self, mapping: Map) -> int:
        segments = _output(need_tool("readelf"), "-lW", self.program)
        code = next(line for line in segments if line[:1] == ["LOAD"] and "E" in line[6:8])
        return mapping.start - mapping.offset - int(code[2], 16) + int(code[1], 16)

    def calls(self) -> dict[int, list[Call]]:
        """For each thread, the calls of those functions in order. Knows nothing of coroutines."""
        pids = {entry.tid: entry.pid for entry in self.log if isinstance(entry, Thread)}
        biases: dict[int, int] = {}
        stacks: dict[int, list[tuple[str, int]]] = defaultdict(list)
        calls: dict[int, list[Call]] = defaultdict(list)
        for index, entry in enumerate(self.log):
            if isinstance(entry, Map) and entry.path == str(self.program):
                biases[entry.pid] = self._bias(entry)
            elif isinstance(entry, Thread) and entry.parent in biases:
                biases[entry.pid] = biases[entry.parent]
            elif isinstance(entry, Exec):
                stacks[entry.pid].clear()
            elif isinstance(entry, Branch) and entry.target:
                stack = stacks[entry.tid]
                while stack and stack[-1][1] < entry.sp:
                    stack.pop()
                name = self.functions.get(entry.target - biases[pids[entry.tid]])
                if not name or (stack and stack[-1] == (name, entry.sp)):
                    continue
                if stack and stack[-1][1] == entry.sp:
                    stack.pop()
                stack.append((name, entry.sp))
                calls[entry.tid].append(Call(tuple(name for name, _ in stack), index))
        return calls


def _parse(line: str) -> Entry:
    kind, number, *rest = line.split(maxsplit=5 if line.startswith("map") else -1)
    if kind == "map":
        return Map(int(number), int(rest[0], 16), int(rest[1], 16), int(rest[2], 16), rest[3])
    if kind == "thread":
        return Thread(int(number), int(rest[0]), int(rest[1]))
    if kind == "exec":
        return Exec(int(number))
    source, after, target, sp = (int(word, 16) for word in rest[:4])
    return Branch(kind, int(number), source, after, target, sp, int(rest[4]))


@functools.cache
def single_step(program: Path, *args: str, start: str = "main") -> Steps:
    with tempfile.NamedTemporaryFile("r") as log:
        subprocess.run([need_tool("pt-step"), log.name, start, program, *args], check=True,
                       timeout=300, env={"GOMAXPROCS": "1", "GODEBUG": "asyncpreemptoff=1"})
        return Steps(program, [_parse(line) for line in log.read().splitlines()])
