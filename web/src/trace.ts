// What the page knows of the trace without asking again.
import { get } from "./api";

export type TrackKind =
	"calls" | "samples" | "states" | "running" | "queue" | "counter" | "instants" | "gaps";

export interface Track {
	kind: TrackKind;
	thread: number | null;
	cpu: number | null;
	name: string;
	row: number;
	rows: number;
	spans: number;
	/** Of gaps: they stand for events that should have been recorded. */
	loss?: boolean;
	least?: number;
	most?: number;
}

export interface Thread {
	pid: number;
	tid: number;
	name: string;
	process: string;
}

export interface Span {
	row: number;
	index: number;
	start_ns: number;
	end_ns: number;
	tag: number;
	value?: number;
	lost?: number;
	args?: [string, string][];
}

interface Outline {
	title: string;
	/** Of the part that was loaded. */
	start_ns: number;
	duration_ns: number;
	calls: number;
	samples: number;
	has_perfetto: boolean;
	/** They come from the file as they are, so they may have any shape. */
	notes: Record<string, unknown>;
	warnings: string[];
	functions: string[];
	names: string[];
	threads: Thread[];
	tracks: Track[];
	activity: number[];
}

// The parts of a tag, as in src/view/chart.h and row.h.
export const FUNCTION = (1 << 24) - 1;
export const BEGIN_INFERRED = 1 << 24;
export const END_INFERRED = 1 << 25;
export const UNFINISHED = 1 << 26;
export const SUSPENDED = 1 << 27;
export const RESUMED = 1 << 28;
export const ESTIMATED = (1 << 29) | (1 << 30);
export const STATE = 0xff;
const STATE_CPU_SHIFT = 8;
const NO_CPU = 0xffff;

export const STATE_NAMES = [
	"Unknown",
	"Running",
	"Waiting for a CPU",
	"Sleeping",
	"Uninterruptible",
	"Stopped",
];

export let trace: Outline;

/** The tids of other programs' threads, which a recording of one program saw on the CPUs. */
export let bystanders: Set<unknown>;

export async function loadTrace(): Promise<void> {
	trace = await get<Outline>("trace");
	bystanders = new Set(Array.isArray(trace.notes.bystanders) ? trace.notes.bystanders : []);
}

export function isBystander(thread: number): boolean {
	return bystanders.has(trace.threads[thread].tid);
}

export function trackOf(row: number): Track {
	let low = 0;
	for (let high = trace.tracks.length; high - low > 1; ) {
		const middle = (low + high) >> 1;
		if (trace.tracks[middle].row <= row) low = middle;
		else high = middle;
	}
	return trace.tracks[low];
}

export function hasFrames(track: Track): boolean {
	return track.kind === "calls" || track.kind === "samples";
}

export function hasStates(): boolean {
	return trace.tracks.some((track) => track.kind === "states");
}

/** Whether it has no functions, so that the search is for threads. */
export function isSchedulerOnly(): boolean {
	return !trace.calls && !trace.samples;
}

export function threadLabel(thread: { name: string; tid: number }): string {
	return `${thread.name || "Thread"} ${thread.tid}`;
}

export function stateCpu(tag: number): number | null {
	return tag >>> STATE_CPU_SHIFT === NO_CPU ? null : tag >>> STATE_CPU_SHIFT;
}

export function spanName(track: Track, tag: number): string {
	switch (track.kind) {
		case "calls":
		case "samples":
			return trace.functions[tag & FUNCTION];
		case "states":
			return STATE_NAMES[tag & STATE];
		case "running":
			return threadLabel(trace.threads[tag]);
		case "instants":
			return trace.names[tag];
		case "queue":
			return `Threads waiting for CPU ${track.cpu}`;
		case "counter":
		case "gaps":
			return track.name;
	}
}

/** The objects in the note `key` that have all of `numbers`. */
export function noted<T>(key: string, ...numbers: (keyof T)[]): T[] {
	const note = trace.notes[key];
	if (!Array.isArray(note)) return [];
	return note.filter((item) => numbers.every((name) => typeof item?.[name] === "number"));
}

export interface Hit {
	trigger?: string;
	kind?: string;
	function?: string;
	tid?: number;
	time_ns: number;
	duration_ns?: number;
}

export function hits(): Hit[] {
	return noted<Hit>("hits", "time_ns");
}

/** As the server counts them. */
export function hitNumber(hit: Hit): number {
	return (trace.notes.hits as Hit[]).indexOf(hit);
}

export function snapshots(): { from_ns: number; to_ns: number }[] {
	return noted("snapshots", "from_ns", "to_ns");
}
