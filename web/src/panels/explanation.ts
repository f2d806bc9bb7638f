// The words of `rearview explain`, with a bar for each cause.
import { get, type Parameters } from "../api";
import { button, type Child, el } from "../dom";
import { goToThread } from "../navigate";
import { css, theme } from "../theme";
import { meter } from "./parts";

interface Explanation {
	text: string;
	/** In the order of the text, which leaves out the small ones. */
	causes: { kind: string }[];
}

/** As in "  40.1 ms  97%  blocked in lookup". The indented lines after it belong to it. */
const CAUSE_LINE = /^ +([\d.]+ \S+) +(\d+)% +(.*)$/;
/** Lines of that form that stand for no one cause. */
const REMAINDERS = ["smaller causes", "as in a typical call"];

/** The words, with a link for each thread, as in: woken by "compactor" (12043). */
function linked(words: string): Child[] {
	return words.split(/("[^"]*" \(\d+\))/).map((part, i) => {
		const tid = Number.parseInt(part.slice(part.lastIndexOf("(") + 1), 10);
		return i % 2 ? button(".link", part, () => goToThread(tid)) : part;
	});
}

function causeColour(kind: string | undefined): string {
	const [, running, waiting, , blocked] = theme.states;
	const colours: Record<string, number> = { cpu: running, preempted: waiting, throttled: waiting, blocked };
	return css(colours[kind ?? ""] ?? theme.gap);
}

export async function explanation(subject: Parameters, signal: AbortSignal): Promise<Child[]> {
	const { text, causes } = await get<Explanation>("explain", subject, signal);
	const parts: HTMLElement[] = [];
	let cause: HTMLElement | null = null;
	let count = 0;
	for (const line of text.trimEnd().replaceAll(" > ", "\u00a0› ").split("\n")) {
		const [, time, share, words] = line.match(CAUSE_LINE) ?? [];
		if (words) {
			const kind = REMAINDERS.includes(words) ? undefined : causes[count++]?.kind;
			cause = el("div", meter([[Number(share) / 100, causeColour(kind)]]), el("div", ...linked(words)));
			parts.push(el("div.cause", el("b", time), cause));
		} else if (cause && line.startsWith(" ")) {
			cause.append(el("div.dim", ...linked(line.trim())));
		} else {
			cause = null;
			parts.push(el(parts.length ? "p.dim" : "p", line));
		}
	}
	return [el("h2", "Explanation"), el("div.explanation", ...parts)];
}
