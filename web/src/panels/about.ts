// What the trace says of itself: how it was made, and what it lacks.
import { el, swatch } from "../dom";
import { count, counted, duration, moment } from "../format";
import { css, theme } from "../theme";
import { hits, noted, STATE_NAMES, trace } from "../trace";
import { facts, type Panel } from "./parts";

const MOST_LISTED = 100;

/** Whatever should make the reader doubt the picture. */
export function cautions(): string[] {
	const losses = new Map<string, number>();
	for (const { loss, name, spans } of trace.tracks)
		if (loss) losses.set(name, (losses.get(name) ?? 0) + spans);
	const dropped = noted<{ time_ns: number }>("dropped", "time_ns").length;
	return [
		...trace.warnings,
		...[...losses].map(([name, gaps]) => `${counted(gaps, "gap")} in the record: ${name}`),
		...(dropped ? [`${counted(dropped, "function")} dropped during the recording, to keep it cheap`] : []),
	];
}

function text(note: unknown): string {
	if (Array.isArray(note)) return note.map(text).join(" ");
	return typeof note === "string" ? note : "";
}

function field(note: string, key: string): unknown {
	return (trace.notes[note] as Record<string, unknown> | null | undefined)?.[key];
}

function recording(): HTMLElement {
	const { notes } = trace;
	const [traced, functions] = [field("coverage", "traced"), field("coverage", "functions")].map(Number);
	return facts([
		["Command", text(notes.command)],
		["Recorded", text(notes.date)],
		["Source", text(notes.source)],
		["Length", duration(trace.duration_ns - trace.start_ns)],
		["Loaded from", trace.start_ns > 0 && moment(trace.start_ns)],
		["Ending", text(field("ending", "text"))],
		["Coverage", functions > 0 && `${count(traced)} of ${counted(functions, "function")} traced`],
		["Probe cost", typeof notes.call_cost_ns === "number" && `${duration(notes.call_cost_ns)} a call`],
	]);
}

function listed(title: string, lines: string[]): HTMLElement[] {
	const more = lines.length > MOST_LISTED ? [`and ${count(lines.length - MOST_LISTED)} more`] : [];
	return lines.length
		? [el("h2", title), ...[...lines.slice(0, MOST_LISTED), ...more].map((line) => el("div", line))]
		: [];
}

export const aboutPanel: Panel = {
	name: "about",
	title: "Trace",
	ranged: false,
	key: () => null,
	async build() {
		const triggers = hits().map(
			(hit) =>
				`${text(hit.trigger)} at ${moment(hit.time_ns)}${hit.duration_ns ? `, ${duration(hit.duration_ns)}` : ""}`,
		);
		const dropped = noted<{ name: string; time_ns: number }>("dropped", "time_ns").map(
			({ name, time_ns }) => `${name} from ${moment(time_ns)}`,
		);
		const legend = STATE_NAMES.map((name, i) => el("div", swatch(css(theme.states[i])), name)).slice(1);
		return el(
			"div.panes",
			el("div.pane", el("h2", "Recording"), recording()),
			el(
				"div.pane",
				...listed("Warnings", cautions()),
				...listed("Triggers", triggers),
				...listed("Dropped functions", dropped),
			),
			el(
				"div.pane",
				el("h2", "Thread states"),
				...legend,
				el("h2", "Marks"),
				el("div", "A call that fades out was not seen to begin or end there."),
				el("div", "Red hatching is lost events. Grey is time stopped, throttled or not recorded."),
				el("div", "Orange lines are triggers. An arrow leads from a waker to the thread it woke."),
				el("div", "Under each CPU, the orange graph counts the threads that wait for it."),
			),
		);
	},
};
