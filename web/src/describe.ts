// A span in words, for the tooltip and the panel.
import { count, duration } from "./format";
import {
	BEGIN_INFERRED,
	END_INFERRED,
	ESTIMATED,
	hasStates,
	RESUMED,
	type Span,
	SUSPENDED,
	stateCpu,
	trackOf,
	UNFINISHED,
} from "./trace";

const CAVEATS: [number, string][] = [
	[BEGIN_INFERRED, "Its start was not seen"],
	[UNFINISHED, "It was still running where the record stops"],
	[END_INFERRED, "Its end was not seen"],
	[ESTIMATED, "Its times are estimated"],
	[RESUMED, "It resumes a suspended call"],
	[SUSPENDED, "It ends in a suspension"],
];

/** What the trace does not know for certain of the span. */
export function caveats(span: Span): string[] {
	const { kind } = trackOf(span.row);
	if (kind === "samples")
		return [
			"Built from samples: it may be several calls, or a piece of one",
			...(hasStates() ? ["It includes waits for a CPU, which the function table leaves out"] : []),
		];
	if (kind !== "calls") return [];
	const tag = span.tag & UNFINISHED ? span.tag & ~END_INFERRED : span.tag;
	return CAVEATS.filter(([bits]) => tag & bits).map(([, text]) => text);
}

export function lengthText(span: Span): string {
	const atLeast = trackOf(span.row).kind === "calls" && span.tag & (BEGIN_INFERRED | UNFINISHED);
	return `${atLeast ? "≥ " : ""}${duration(span.end_ns - span.start_ns)}`;
}

/** Names and values that only some kinds of span have. */
export function particulars(span: Span): [string, string][] {
	const track = trackOf(span.row);
	const cpu = track.kind === "states" ? stateCpu(span.tag) : track.cpu;
	const facts: [string, string][] = cpu === null ? [] : [["CPU", `${cpu}`]];
	if (span.value !== undefined) facts.unshift(["Value", count(span.value)]);
	if (span.lost) facts.push(["Events lost", count(span.lost)]);
	return [...facts, ...(span.args ?? [])];
}
