// Which threads the filter lets through, and so what the panels sum up.
import type { Parameters } from "./api";
import { type Stretch, state, stretchParameters } from "./state";
import { isBystander, type Thread, trace } from "./trace";

const PROCESS_PREFIX = "process:";

function terms(): { wanted: string[]; unwanted: string[] } {
	const all = state.filter
		.toLowerCase()
		.split(",")
		.map((term) => term.trim());
	return {
		wanted: all.filter((term) => term && !term.startsWith("!")),
		unwanted: all.filter((term) => /^!./.test(term)).map((term) => term.slice(1).trim()),
	};
}

/** A main thread has its process's name and id, so a term means a process only if it fits no thread. */
function matcher(term: string): (thread: Thread) => boolean {
	const ofProcess = term.startsWith(PROCESS_PREFIX);
	const word = ofProcess ? term.slice(PROCESS_PREFIX.length).trim() : term;
	const isId = /^\d+$/.test(word);
	const fits = (name: string, id: number): boolean =>
		isId ? id === +word : name.toLowerCase().includes(word);
	const fitsThread = ({ name, tid }: Thread): boolean => fits(name, tid);
	return !ofProcess && trace.threads.some(fitsThread) ? fitsThread : ({ process, pid }) => fits(process, pid);
}

/** Whether the filter asks for some threads, rather than only hiding some. */
export function filterChooses(): boolean {
	return terms().wanted.length > 0;
}

/** Whether the filter lets a thread through. */
export function threadFilter(): (thread: number) => boolean {
	const [wanted, unwanted] = [terms().wanted.map(matcher), terms().unwanted.map(matcher)];
	return (id) => {
		const matches = (test: (thread: Thread) => boolean): boolean => test(trace.threads[id]);
		return (!wanted.length || wanted.some(matches)) && !unwanted.some(matches);
	};
}

/** Null without a filter. */
export function filteredThreads(): number[] | null {
	const { wanted, unwanted } = terms();
	return wanted.length || unwanted.length ? [...trace.threads.keys()].filter(threadFilter()) : null;
}

/** Like `report`, the panels leave other programs out unless they are asked for. */
function scopeThreads(): number[] | null {
	if (state.area?.threads) return state.area.threads.filter(threadFilter());
	const threads = filteredThreads();
	return threads && !filterChooses() ? threads.filter((thread) => !isBystander(thread)) : threads;
}

/** What the panels sum up: the selected range, or else the visible one. */
export function scope(): Stretch & { threads: number[] | null } {
	const { from, to } = state.area ?? state.view;
	return { from, to, threads: scopeThreads() };
}

export function scopeParameters(): Parameters {
	const now = scope();
	return { ...stretchParameters(now), threads: now.threads?.join(",") };
}
