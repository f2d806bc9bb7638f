"""One row of the table of results."""
from dataclasses import dataclass

TABLE_HEADING = "| Benchmark | Figure | rearview | Peer | Ratio | Target | Result |\n" + \
    "|---" * 7 + "|"


def _amount(value: float, unit: str) -> str:
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}") + f" {unit}".rstrip()


@dataclass
class Figure:
    """A measurement of rearview, and the same of a peer, in one unit.

    A figure has at most one target. `at_most` and `at_least` bound the value itself;
    `ratio_at_most` bounds value / peer_value, and `times_faster` peer_value / value.
    """
    what: str
    value: float
    unit: str
    peer: str = ""
    peer_value: float | None = None
    at_most: float | None = None
    at_least: float | None = None
    ratio_at_most: float | None = None
    times_faster: float | None = None

    def _ratio(self) -> str:
        if self.peer_value is None or min(self.peer_value, self.value) <= 0:
            return ""
        if self.times_faster is not None:
            return f"{_amount(self.peer_value / self.value, 'times')} as fast"
        return f"{self.value / self.peer_value:.3g}"

    def _target(self) -> tuple[str, bool] | None:
        if self.at_most is not None:
            return f"at most {_amount(self.at_most, self.unit)}", self.value <= self.at_most
        if self.at_least is not None:
            return f"at least {_amount(self.at_least, self.unit)}", self.value >= self.at_least
        if self.peer_value is None:
            return None
        if self.ratio_at_most is not None:
            met = self.value <= self.ratio_at_most * self.peer_value
            return f"ratio at most {self.ratio_at_most:.3g}", met
        if self.times_faster is not None:
            met = self.value * self.times_faster <= self.peer_value
            return f"{self.times_faster:g} times as fast", met
        return None

    def row(self, benchmark: str) -> str:
        peer = self.peer
        if self.peer_value is not None:
            peer += f": {_amount(self.peer_value, self.unit)}"
        target = self._target()
        verdict = [target[0], "met" if target[1] else "**missed**"] if target else ["", ""]
        cells = [benchmark, self.what, _amount(self.value, self.unit), peer, self._ratio()]
        return f"| {' | '.join(cells + verdict)} |"
