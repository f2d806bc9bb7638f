"""Answers as `perf record` does, and saves a single-stepped run as if it had just happened.

Arguments: a pickle of the steps, the library built from pt_ticks.c, then perf's own.
"""
import ctypes
import os
import pickle
import sys
from pathlib import Path

from . import Settings, simulate

CONTROL_FD, ACK_FD = 3, 4


def main(steps_path: str, library: str, *words: str) -> None:
    if words == ("--version",):
        print("perf version 6.1")
        return
    steps = pickle.loads(Path(steps_path).read_bytes())
    ticks = ctypes.CDLL(library).ticks
    ticks.restype = ctypes.c_uint64
    length = simulate(steps, Settings(start_tsc=0)).end_tsc
    for command in os.fdopen(CONTROL_FD):
        if command == "snapshot\n":
            recording = simulate(steps, Settings(start_tsc=ticks() - length))
            recording.write(Path(words[words.index("-o") + 1]))
        os.write(ACK_FD, b"ack\n\0")
        if command == "stop\n":
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
