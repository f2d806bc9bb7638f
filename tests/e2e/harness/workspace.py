"""A scratch folder in which rearview and other commands run, and are sure to end."""
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from unittest import SkipTest

from .fxt import Trace
from .needs import BINARY, SHARED, need_file, need_tool
from .processes import PATIENCE, Process, Result

NOBODY = 65534
Word = str | int | Path

# Under `nohup` or `&` these are ignored, which every command would inherit. A handler is not.
for _number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


class Workspace:
    """Commands run in `dir`, with `env`. Keyword options go to subprocess.Popen."""

    def __init__(self, cache: Path | None = None, unprivileged: bool = False):
        self._top = Path(tempfile.mkdtemp(prefix="rearview-test-"))
        self._processes: list[Process] = []
        self._identity: dict[str, Any] = {}
        self.dir = self._top / "work"
        self.dir.mkdir()
        self.tmp = self._top / "tmp"  # So that what killed commands leave goes with the rest.
        self.tmp.mkdir()
        self.binary = BINARY
        self.env = {**os.environ, "XDG_CACHE_HOME": str(cache or self._top / "cache"),
                    "TMPDIR": str(self.tmp)}
        self.env.pop("DEBUGINFOD_URLS", None)
        if unprivileged and os.geteuid() == 0:
            self._identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            self.env.update(HOME=str(self._top), PATH=os.defpath)
            self.binary = Path(shutil.copy(BINARY, self._top))
            for folder in self._top, self.dir, self.tmp:
                os.chown(folder, NOBODY, NOBODY)

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self._processes):
            process.close()
        shutil.rmtree(self._top, ignore_errors=True)

    def _options(self, options: dict[str, Any]) -> dict[str, Any]:
        env = {**self.env, **options.get("env", {})}
        return {"cwd": self.dir, **self._identity, **options, "env": env}

    def copy(self, path: Path, name: str | None = None) -> Path:
        """Copies a file here, where it may be changed and where an ordinary user can read it."""
        return Path(shutil.copy(path, self.dir / (name or path.name)))

    def command(self, *words: Word, status: int | None = 0, input: str | bytes = b"",
                timeout: float = 2 * PATIENCE, **options: Any) -> Result:
        """Runs any command to its end, and checks the status unless `status` is None."""
        argv = [str(word) for word in words]
        data = input.encode() if isinstance(input, str) else input
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(argv, start_new_session=True,
                              **self._options({**pipes, **options})) as child:
            try:
                out, err = child.communicate(data, timeout)
            except BaseException:
                os.killpg(child.pid, signal.SIGKILL)
                raise
        text = (err or b"").decode(errors="replace")
        return Result(argv, child.returncode, out or b"", text).expect(status)

    def __call__(self, *words: Word, **options: Any) -> Result:
        """Runs rearview, as command() does."""
        return self.command(self.binary, *words, **options)

    def start_command(self, *words: Word, **options: Any) -> Process:
        """Starts any command in the background. It ends with the workspace at the latest."""
        log = self._top / f"process-{len(self._processes)}"
        self._processes.append(Process([str(w) for w in words], log, **self._options(options)))
        return self._processes[-1]

    def start(self, *words: Word, **options: Any) -> Process:
        """Starts rearview in the background."""
        return self.start_command(self.binary, *words, **options)

    def attach(self, pid: int, *words: Word, **options: Any) -> Process:
        """Starts `rearview attach`, and returns once it is recording."""
        tracer = self.start("attach", "--pid", pid, *words, **options)
        tracer.wait_stderr(r"^\[ Attached")
        return tracer

    def report(self, *words: Word) -> Any:
        """The result of `rearview report --json`."""
        return json.loads(self("report", "--json", *words).stdout)

    def trace(self, file: str | Path = "trace.fxt") -> Trace:
        """Reads an FXT file without rearview's help."""
        return Trace(self.dir / file)

    def _perfetto(self, file: str | Path, *queries: str) -> Result:
        tool = need_file(SHARED / "tools" / "perfetto-query", "the tools beside the checkout")
        argv = [str(need_tool("node")), str(tool), str(self.dir / file), *queries]
        done = subprocess.run(argv, capture_output=True, timeout=5 * PATIENCE)
        if done.returncode == 2:
            raise SkipTest(done.stderr.decode())
        return Result(argv, done.returncode, done.stdout, done.stderr.decode()).expect(0)

    def perfetto(self, sql: str, file: str | Path = "trace.fxt") -> list[list[str]]:
        """The rows that Perfetto's own reader gives, without the heading."""
        return [line.split("\t") for line in self._perfetto(file, sql).stdout.splitlines()[1:]]

    def perfetto_check(self, file: str | Path = "trace.fxt") -> dict[str, int]:
        """Fails if Perfetto finds a fault. Returns its counts: slice, thread, unfinished..."""
        names, values = self._perfetto(file).stdout.splitlines()[:2]
        return dict(zip(names.split("\t"), map(int, values.split("\t"))))
