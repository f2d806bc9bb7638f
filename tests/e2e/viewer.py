"""A running `rearview view`, and headless Chromium to look at it with."""
import http.client
import json
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from harness import ROOT, Workspace, need_file, need_tool
from harness.workspace import Word

WEB = ROOT / "web"


def record_example(workspace: Workspace, *options: Word) -> Path:
    """Builds the example server in the workspace, and records its slow request."""
    files = [workspace.copy(path) for path in (ROOT / "examples" / "kvserver").iterdir()]
    workspace.command(need_tool("cc"), "-O2", "-g", "-fno-inline", "-pthread", "-D_GNU_SOURCE",
                      "-o", "kvserver", *(path for path in files if path.suffix == ".c"))
    workspace("run", *(options or ["--trigger", "handle_request>10ms"]), "--", "./kvserver")
    return workspace.dir / "trace.fxt"


class Viewer:
    """The server, on a free loopback port. It ends with the workspace."""

    def __init__(self, workspace: Workspace, *words: Word, **options: Any):
        self.process = workspace.start("view", "--no-open", "--port", 0, *words, **options)
        self.url = self.process.wait_stdout(r"^http://\S+/$").group()
        parts = urlsplit(self.url)
        self.address = (parts.hostname or "", parts.port or 0)
        self.prefix = parts.path

    def fetch(self, target: str, method: str = "GET",
              **headers: str) -> tuple[http.client.HTTPResponse, bytes]:
        """`target` is sent as it is, after the token unless it starts with a slash."""
        connection = http.client.HTTPConnection(*self.address, timeout=60)
        try:
            path = target if target.startswith("/") else self.prefix + target
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return response, response.read()
        finally:
            connection.close()

    def api(self, route: str, **parameters: Any) -> Any:
        response, body = self.fetch(f"api/{route}?{urlencode(parameters)}")
        assert response.status == 200, body
        return json.loads(body)


class Browser:
    """Calls go to a Playwright page: browser("mouse.click", 10, 20). See web/driver.mjs."""

    def __init__(self) -> None:
        need_file(WEB / "node_modules" / "playwright-core", "`npm ci` in web/")
        argv = [need_tool("node"), WEB / "driver.mjs", need_tool("chromium")]
        self._driver = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        text=True)

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._driver.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            self._driver.terminate()
            self._driver.wait()

    def __call__(self, method: str, *args: Any) -> Any:
        assert self._driver.stdin and self._driver.stdout
        print(json.dumps([method, *args]), file=self._driver.stdin, flush=True)
        answer = json.loads(self._driver.stdout.readline())
        assert "error" not in answer, f"{answer['error']}\n{self('problems')}"
        return answer["value"]

    def reset(self, width: int = 1400, height: int = 860, theme: str = "light") -> None:
        self("reset", {"width": width, "height": height}, theme)

    def show(self, url: str, **options: Any) -> None:
        """Opens the viewer's page, and waits until it is drawn."""
        self.reset(**options)
        self("visit", url)
        self("waitForSelector", "#panel[aria-busy]", {"state": "attached"})
        self.settle()

    def settle(self) -> None:
        """Waits until the page has nothing left to load or draw."""
        self("waitForSelector", "[aria-busy=true]", {"state": "detached"})

    def each(self, selector: str, expression: str = "e.textContent") -> Any:
        """The value of a JavaScript expression for each element `e` that matches."""
        return self("evaluate",
                    f"[...document.querySelectorAll({json.dumps(selector)})]"
                    f".map(e => {expression})")

    def drag(self, start: tuple[float, float], end: tuple[float, float]) -> None:
        self("mouse.move", *start)
        self("mouse.down")
        self("mouse.move", *end, {"steps": 3})
        self("mouse.up")
