"""Stands in for Intel PT hardware: single-steps a program, and encodes that as a perf.data."""
from .container import Recording
from .encoder import Settings
from .machine import KERNEL_FUNCTIONS, simulate
from .steps import Call, Steps, single_step

__all__ = ["Call", "KERNEL_FUNCTIONS", "Recording", "Settings", "Steps", "simulate", "single_step"]
