"""Every call of SQLite, from the start to a finished trace, beside `uftrace record`."""
import shutil
from typing import Iterator

from harness import need_tool
from support import Bench, Figure, Usage, best_of, sqlite_workload


def run(bench: Bench) -> Iterator[Figure]:
    uftrace = need_tool("uftrace")
    workload = sqlite_workload(bench.scale)

    # Neither tool is to pay for removing or keeping its last trace.
    def ours() -> Usage:
        (bench.dir / "trace.fxt").unlink(missing_ok=True)
        return bench.measure(bench.binary, "run", "--full-execution", "--", *workload)

    def theirs() -> Usage:
        shutil.rmtree(bench.dir / "uftrace.data", ignore_errors=True)
        return bench.measure(uftrace, "record", "-P", ".", *workload)

    rearview, peer = best_of(3, ours, theirs)
    assert rearview.result.stdout == peer.result.stdout
    report = bench.report()
    assert report["lost_events"] == 0
    calls = sum(row["calls"] for row in report["functions"])
    peer_bytes = sum(path.stat().st_size for path in (bench.dir / "uftrace.data").glob("*.dat"))
    yield Figure(f"SQLite, all {calls / 1e6:.1f} million calls, start to finished trace",
                 rearview.wall_s, "s", "uftrace record", peer.wall_s, times_faster=5)
    yield Figure("Its size", (bench.dir / "trace.fxt").stat().st_size / 2**20, "MB",
                 "uftrace record", peer_bytes / 2**20)
