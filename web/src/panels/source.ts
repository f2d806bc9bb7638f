// The lines around a function's start, lightly coloured in a way that suits most languages.
import { get } from "../api";
import { type Child, el, titled } from "../dom";
import { baseName } from "../format";

interface Source {
	path: string;
	first_line: number;
	lines: string[];
}

const KEYWORDS =
	"async|await|bool|break|case|char|class|const|continue|default|do|double|else|enum|float|fn|for|func|goto|if|" +
	"impl|inline|int|let|long|loop|match|mut|pub|return|sizeof|static|struct|switch|unsigned|void|while";
const TOKEN = new RegExp(
	`(//.*|/\\*.*?(?:\\*/|$))|("(?:\\\\.|[^"\\\\])*"|\\b\\d[\\w.]*)|\\b(?:${KEYWORDS})\\b`,
	"g",
);

function coloured(line: string): Child[] {
	const parts: Child[] = [];
	let at = 0;
	for (const match of line.matchAll(TOKEN)) {
		const start = match.index ?? 0;
		parts.push(
			line.slice(at, start),
			el(match[1] ? "span.comment" : match[2] ? "span.literal" : "span.keyword", match[0]),
		);
		at = start + match[0].length;
	}
	return [...parts, line.slice(at)];
}

export async function sourceLines(
	id: number,
	file: string,
	line: number,
	signal: AbortSignal,
): Promise<Child[]> {
	const source = await get<Source | null>("source", { function: id }, signal);
	if (!source)
		return [el("h2", "Source"), el("p.dim", `${file} is not under the current folder or a --source-dir.`)];
	const lines = source.lines.map((text, i) => {
		const element = el(source.first_line + i === line ? "div.own" : "div", ...coloured(text));
		element.dataset.line = `${source.first_line + i}`;
		return element;
	});
	return [
		titled(el("h2", "Source ", el("span.file.verbatim", baseName(source.path))), source.path),
		el("div.source", ...lines),
	];
}
