// Everything that the user can change, and who hears of it. location.ts keeps it in the URL.
import type { Parameters } from "./api";
import { clamp } from "./dom";
import { type Span, trace } from "./trace";

export interface Stretch {
	from: number;
	to: number;
}

export interface State {
	view: Stretch;
	/** The selected range, and the threads that the drag touched (null for all). */
	area: (Stretch & { threads: number[] | null }) | null;
	selection: Span | null;
	/** Those that M made. The temporary one gives way to the next. */
	marks: (Stretch & { kept: boolean })[];
	search: string;
	filter: string;
	pinned: number[];
	/** The one that a panel's link has led to. */
	litThread: number | null;
	/** Keys of the lanes that are folded or unfolded against their default. */
	toggled: string[];
	/** Which of the triggers and snapshots was last stepped to, from 0. */
	stop: number;
	tab: string;
	panelsHidden: boolean;
	/** The tid whose antagonists are listed. */
	chosenTid: number | null;
	/** The functions that lead to the frame that the flame graph is zoomed into. */
	flamePath: number[];
	dark: boolean;
}

export const state: State = {
	view: { from: 0, to: 1 },
	area: null,
	selection: null,
	marks: [],
	search: "",
	filter: "",
	pinned: [],
	litThread: null,
	toggled: [],
	stop: 0,
	tab: "functions",
	panelsHidden: false,
	chosenTid: null,
	flamePath: [],
	dark: false,
};

const listeners: [(keyof State)[], () => void][] = [];

export function watch(keys: (keyof State)[], listener: () => void): void {
	listeners.push([keys, listener]);
}

export function update(changes: Partial<State>): void {
	Object.assign(state, changes);
	for (const [keys, listener] of listeners) if (keys.some((key) => key in changes)) listener();
}

export function flipped<T>(list: T[], item: T): T[] {
	return list.includes(item) ? list.filter((other) => other !== item) : [...list, item];
}

const NARROWEST_NS = 10;

export function traceEnd(): number {
	return Math.max(trace.duration_ns, trace.start_ns + NARROWEST_NS);
}

/** From `trace.start_ns`, which is not 0 if only a part was loaded. */
export function traceLength(): number {
	return traceEnd() - trace.start_ns;
}

export function withinTrace(ns: number): number {
	return clamp(ns, trace.start_ns, traceEnd());
}

export function show(start: number, end: number): void {
	const width = clamp(end - start, NARROWEST_NS, traceLength());
	const from = clamp(start, trace.start_ns, traceEnd() - width);
	update({ view: { from, to: from + width } });
}

export function showAll(): void {
	show(trace.start_ns, traceEnd());
}

export function zoom(factor: number, around: number): void {
	const { from, to } = state.view;
	const scale = Math.max(factor, NARROWEST_NS / (to - from));
	show(around - (around - from) * scale, around + (to - around) * scale);
}

export function pan(ns: number): void {
	show(state.view.from + ns, state.view.to + ns);
}

/** Shows the stretch with some room on both sides. */
export function fit(from: number, to: number): void {
	const margin = Math.max((to - from) * 0.12, NARROWEST_NS);
	show(from - margin, to + margin);
}

export function select(span: Span | null, area: State["area"] = null): void {
	update({ selection: span, area, litThread: null, ...(span && { tab: "selection" }) });
}

export function selectedStretch(): Stretch | null {
	return state.selection ? { from: state.selection.start_ns, to: state.selection.end_ns } : state.area;
}

export function stretchParameters({ from, to }: Stretch): Parameters {
	// The ends of the trace are left open, as `report` has them by default.
	return {
		from: from > 0 ? Math.floor(from) : undefined,
		to: to < trace.duration_ns ? Math.ceil(to) : undefined,
	};
}
