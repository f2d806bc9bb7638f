// All about the selected span.
import { get, report } from "../api";
import { caveats, lengthText, particulars } from "../describe";
import { button, type Child, el, swatch, titled } from "../dom";
import { baseName, count, counted, duration, moment, percent } from "../format";
import { find, goTo } from "../navigate";
import { state } from "../state";
import { spanColour } from "../theme";
import {
	FUNCTION,
	type Hit,
	hasFrames,
	hitNumber,
	hits,
	noted,
	type Span,
	spanName,
	threadLabel,
	trace,
	trackOf,
} from "../trace";
import { explanation } from "./explanation";
import type { FunctionRow } from "./functions";
import { empty, facts, figure, later, type Panel } from "./parts";
import { sourceLines } from "./source";

interface Call {
	symbol: string;
	module: string;
	file: string;
	line: number;
	self_ns: number;
	/** The innermost first. */
	callers: Span[];
}

interface Distribution extends FunctionRow {
	bins: { from_ns: number; to_ns: number; count: number }[];
	/** How many calls are in the bins, and how many of those are shorter than the given one. */
	timed: number;
	shorter: number;
}

function callerLinks(callers: Span[]): Child {
	const links = callers.map((span) =>
		el(
			"div",
			button(".link", trace.functions[span.tag & FUNCTION], () => goTo(span)),
		),
	);
	return links.length > 0 && el("div", ...links);
}

function summary(span: Span, call: Call | null): Child[] {
	const track = trackOf(span.row);
	const thread = track.kind === "running" ? span.tag : track.thread;
	const place = call?.file ? `${call.file}${call.line ? `:${call.line}` : ""}` : "";
	return [
		el("h3", swatch(spanColour(track, span.tag)), spanName(track, span.tag)),
		track.kind !== "instants" &&
			el(
				"div.figures",
				figure("Duration", "duration_ns", span.end_ns - span.start_ns, lengthText(span)),
				call && figure("Self", "self_ns", call.self_ns),
			),
		...caveats(span).map((text) => el("p.caveat", `${text}.`)),
		facts([
			["Start", moment(span.start_ns)],
			["Thread", thread !== null && threadLabel(trace.threads[thread])],
			...particulars(span),
			["Module", !!call?.module && titled(el("span", baseName(call.module)), call.module)],
			["Source", !!place && titled(el("span", baseName(place)), place)],
			["Symbol", call?.symbol ?? null],
			["Callers", call && callerLinks(call.callers)],
		]),
	];
}

/** A trigger times every call of its function, also those that the trace no longer holds. */
function watchedNote(name: string, calls: number): Child {
	const watched = noted<{ name: string; trigger: string; timed: number }>("watched", "timed").find(
		(each) =>
			each.name === name ||
			hits().some((hit) => hit.trigger === each.trigger && hit.function === name && hit.kind !== "interval"),
	);
	if (!watched || watched.timed <= calls) return null;
	return el(
		"p.dim.watched",
		`The trigger timed ${counted(watched.timed, "call")}, more than the trace holds. A call that fired it is explained against all of those.`,
	);
}

async function histogram(span: Span, signal: AbortSignal): Promise<Child[]> {
	const id = span.tag & FUNCTION;
	const ns = span.end_ns - span.start_ns;
	const all = await get<Distribution>("function", { function: id, ns }, signal);
	const title = el("h2", `Among ${counted(all.calls, "call")} in the trace`);
	const watched = watchedNote(trace.functions[id], all.calls);
	if (all.timed < 2) return [title, el("p.dim", "There is no other whole call to compare it with."), watched];
	const most = Math.max(...all.bins.map((bin) => bin.count));
	const bars = all.bins.map((bin) => {
		const bar = el(ns >= bin.from_ns && ns < bin.to_ns ? "div.bin.own" : "div.bin");
		// A square root, so that the rare slow calls can be seen.
		bar.style.setProperty("--share", `${bin.count ? 4 + 96 * Math.sqrt(bin.count / most) : 0}%`);
		bar.dataset.count = `${bin.count}`;
		return titled(
			bar,
			`${counted(bin.count, "call")} from ${duration(bin.from_ns)} to ${duration(bin.to_ns)}`,
		);
	});
	const slowest = ns >= all.max_ns;
	return [
		title,
		el("div.histogram", ...bars),
		el(
			"div.ends",
			el("span", duration(all.bins[0].from_ns)),
			el("span", duration(all.bins[all.bins.length - 1].to_ns)),
		),
		el(
			"div.figures",
			figure("p50", "p50_ns", all.p50_ns),
			figure("p99", "p99_ns", all.p99_ns),
			figure("Max", "max_ns", all.max_ns),
		),
		slowest
			? el(
					"p",
					"This is the slowest",
					all.p50_ns > 0 &&
						ns >= 2 * all.p50_ns &&
						`, ${count(Math.round(ns / all.p50_ns))} times the median`,
					".",
				)
			: el(
					"p",
					`Slower than ${percent(all.shorter / all.timed)} of them. `,
					button(".link", "Go to the slowest", () =>
						find({ function: id, threads: undefined }, "slowest").catch(report),
					),
				),
		watched,
	];
}

function pane(spec: string, title: string, content: Promise<Child[]>): HTMLElement {
	return later(spec, [el("h2", title), el("p.dim", "Working…")], content);
}

/** A trigger that is no call in the trace, such as an interval, is selected as a range. */
function selectedHit(): Hit | undefined {
	const { area } = state;
	return hits().find((hit) => hit.time_ns === area?.from && hit.duration_ns === area.to - area.from);
}

function hitPanes(hit: Hit, signal: AbortSignal): HTMLElement {
	return el(
		"div.panes",
		el(
			"div.pane",
			el("h3", `${hit.trigger}`),
			el("div.figures", figure("Duration", "duration_ns", hit.duration_ns ?? 0)),
			facts([
				["Start", moment(hit.time_ns)],
				["Thread", `${hit.tid}`],
			]),
		),
		pane("div.pane.wide", "Explanation", explanation({ hit: hitNumber(hit) }, signal)),
	);
}

export const selectionPanel: Panel = {
	name: "selection",
	title: "Selection",
	ranged: false,
	key: () => state.selection ?? selectedHit(),
	async build(signal) {
		const span = state.selection;
		const hit = selectedHit();
		if (hit && !span) return hitPanes(hit, signal);
		if (!span) return empty("Click a call to see why it took as long as it did, or drag to sum up a range.");
		const track = trackOf(span.row);
		const call = hasFrames(track)
			? await get<Call>("call", { row: span.row, index: span.index }, signal)
			: null;

		return el(
			"div.panes",
			el("div.pane", ...summary(span, call)),
			track.kind === "calls" && pane("div.pane", "Other calls", histogram(span, signal)),
			call && pane("div.pane.wide", "Explanation", explanation({ row: span.row, index: span.index }, signal)),
			!!call?.file &&
				call.line > 0 &&
				pane("div.pane.wide", "Source", sourceLines(span.tag & FUNCTION, call.file, call.line, signal)),
		);
	},
};
