"""Checks the rules of docs/code-map.md that no compiler knows, and prints each breach."""
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Iterator

Sources = dict[Path, str]
COMMENT_OR_STRING = re.compile(r'''"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|//.*|/\*(?s:.*?)\*/''')
PRINTS_OR_EXITS = re.compile(r"\b(?:(?:printf|puts|putchar|perror|exit|g_print\w*)\(|stderr\b)")


def load(*folders: str) -> Sources:
    """The C files, without their comments."""
    return {path: COMMENT_OR_STRING.sub(lambda m: "" if m[0][0] == "/" else m[0], path.read_text())
            for folder in folders for path in sorted(Path(folder).rglob("*.[ch]"))}


def upward_includes(sources: Sources) -> Iterator[str]:
    order = re.findall(r"^\| `(\w+)` \|", Path("docs/code-map.md").read_text(), re.M)
    for path, text in sources.items():
        own = path.parts[1]
        if own not in order:
            yield f"{path}: its folder is not in docs/code-map.md"
            continue
        for folder in re.findall(r'^#include "(\w+)/', text, re.M):
            if folder not in order[:order.index(own) + 1]:
                yield f"{path}: includes {folder}/, which comes after {own}/ in docs/code-map.md"


def printing_outside_cli(sources: Sources) -> Iterator[str]:
    for path, text in sources.items():
        found = PRINTS_OR_EXITS.search(COMMENT_OR_STRING.sub("", text))
        if found and path.parts[1] != "cli":
            yield f"{path}: uses {found[0].rstrip('(')}; only src/cli prints or exits"


def ambiguous_tags(sources: Sources) -> Iterator[str]:
    """A tag that stays within its .c file may repeat, as a static function's name may."""
    homes = defaultdict(list)
    for path, text in sources.items():
        header = sources.get(path.with_suffix(".h"), "")
        for tag in re.findall(r"^(?:typedef )?(?:struct|enum|union) (\w+) \{", text, re.M):
            if re.search(rf"\b(?:struct|enum|union) {tag}\b", header):
                homes[tag].append(str(path))
    for tag, paths in homes.items():
        if len(paths) > 1:
            yield f"{' and '.join(paths)}: each offers a type with the tag `{tag}`"


def unused_functions(sources: Sources, users: Sources) -> Iterator[str]:
    words = {path: Counter(re.findall(r"\w+", text)) for path, text in users.items()}
    for header in (path for path in sources if path.suffix == ".h"):
        for name in re.findall(r"^(?!typedef)\w[\w *]*[ *](\w+)\(", sources[header], re.M):
            definition = re.compile(rf"^(?:\w[\w *]*[ *])?{name}\(", re.M)
            if not any(count[name] > len(definition.findall(users[path])) and
                       (path.suffix == ".h" or not definition.search(users[path]))
                       for path, count in words.items() if name in count):
                yield f"{header}: no other file uses {name}(); remove it, or make it static"


def main() -> int:
    sources = load("src")
    users = sources | load("packaging", "tests/unit", "tests/fuzz", "tests/tools")
    breaches = [*upward_includes(sources), *printing_outside_cli(sources),
                *ambiguous_tags(sources), *unused_functions(sources, users)]
    for breach in breaches:
        print(breach)
    return 1 if breaches else 0


if __name__ == "__main__":
    sys.exit(main())
