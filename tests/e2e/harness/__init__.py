"""What the end-to-end tests and the benchmarks share. Nothing here needs pytest."""
from .fxt import Instant, Span, Trace
from .needs import (BINARY, ROOT, THOROUGH, need_file, need_namespaces, need_root, need_tool,
                    shared_data)
from .processes import Process, Result, free_port, wait_for, wait_for_port
from .programs import C_MATRIX, CXX_MATRIX, Toolchain, compile_program
from .workspace import Workspace

__all__ = [
    "BINARY", "C_MATRIX", "CXX_MATRIX", "Instant", "Process", "ROOT", "Result", "Span",
    "THOROUGH", "Toolchain", "Trace", "Workspace", "compile_program", "free_port", "need_file",
    "need_namespaces", "need_root", "need_tool", "shared_data", "wait_for", "wait_for_port",
]
