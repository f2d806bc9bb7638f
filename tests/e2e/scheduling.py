"""What the scheduler's tests share: the output of tests/programs/scheduled.c, and report rows."""
from typing import Any, NamedTuple

TIMES = "run_ns", "wait_ns", "sleep_ns", "unknown_ns"
MS = 1_000_000


class Account(NamedTuple):
    tid: int
    cpu_ns: int
    switches: int


def accounts(stdout: str) -> dict[str, Account]:
    rows = (line.split() for line in stdout.splitlines())
    return {row[0]: Account(*map(int, row[1:])) for row in rows if len(row) == 4}


def by_tid(report: Any) -> dict[int, Any]:
    return {row["tid"]: row for row in report["threads"]}


def wakeups_between(report: Any, waker: int, woken: int) -> int:
    return sum(row["count"] for row in report["wakers"]
               if row["waker"] and (row["waker"]["tid"], row["woken"]["tid"]) == (waker, woken))


def assert_run_time_agrees(row: Any, account: Account) -> None:
    """The kernel leaves out time that a hypervisor stole, so the trace may have more. It also
    charges each switch itself, up to 15 µs in a VM, which lies outside the records."""
    allowed_ns = 30_000 * account.switches
    assert allowed_ns < account.cpu_ns / 5, "the thread switched too often for a comparison"
    assert row["run_ns"] + row["unknown_ns"] > 0.98 * account.cpu_ns - allowed_ns, (row, account)
    assert 0.5 * account.cpu_ns < row["run_ns"] < 1.3 * account.cpu_ns + 10 * MS, (row, account)
