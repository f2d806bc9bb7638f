// Arranges the tracks from top to bottom. A lane is a thread, a CPU, a counter or a heading; its
// bands are its tracks, and a band has one line for each row.

import { filterChooses, threadFilter } from "./filter";
import { count, counted } from "./format";
import { state } from "./state";
import { hasFrames, hits, isBystander, noted, type Track, type TrackKind, trace } from "./trace";

export interface Band {
	track: Track;
	/** From the top of the lane. */
	y: number;
	lineHeight: number;
	lines: number;
}

export interface Lane {
	key: string;
	title: string;
	detail: string;
	heading: boolean;
	thread: number | null;
	/** Null if it cannot be folded. */
	open: boolean | null;
	/** Set if the stack is too deep to show whole by default: how many levels it has. */
	depth: number | null;
	y: number;
	height: number;
	bands: Band[];
	/** Drawn over the whole lane. */
	gaps: Track[];
	/** It stays at the top while the others scroll. */
	sticky: boolean;
}

const HEADING_HEIGHT = 24;
const FRAME_HEIGHT = 18;
const FOLDED_FRAME_HEIGHT = 2;
const PADDING = 3;
export const USUAL_DEPTH = 32;

function isOpen(key: string, byDefault: boolean): boolean {
	return byDefault !== state.toggled.includes(key);
}

function newLane(key: string, title: string, detail: string): Lane {
	const rest = { heading: false, thread: null, open: null, depth: null, sticky: false };
	return { key, title, detail, ...rest, y: 0, height: 2 * PADDING, bands: [], gaps: [] };
}

function addBand(lane: Lane, track: Track, lineHeight: number, lines = 1): void {
	lane.bands.push({ track, y: lane.height - PADDING, lineHeight, lines });
	lane.height += lineHeight * lines;
}

function ofKind(tracks: Track[], ...kinds: TrackKind[]): Track[] {
	return kinds.flatMap((kind) => tracks.filter((track) => track.kind === kind));
}

function counterLanes(tracks: Track[], owner: string): Lane[] {
	return ofKind(tracks, "counter").map((track) => {
		const lane = newLane(`k${track.row}`, track.name, owner);
		addBand(lane, track, 28);
		return lane;
	});
}

function threadLanes(thread: number, tracks: Track[]): Lane[] {
	const { name, tid } = trace.threads[thread];
	const lane = newLane(`t${thread}`, name || "Thread", `${tid}`);
	const stacks = ofKind(tracks, "calls", "samples");
	lane.thread = thread;
	lane.open = stacks.length ? isOpen(lane.key, true) : null;
	lane.gaps = ofKind(tracks, "gaps");
	for (const track of ofKind(tracks, "states")) addBand(lane, track, stacks.length ? 8 : FRAME_HEIGHT);
	for (const track of ofKind(tracks, "instants")) addBand(lane, track, 14);
	for (const track of stacks) {
		if (lane.open && track.rows > USUAL_DEPTH) lane.depth = track.rows;
		const most = lane.open ? (isOpen(`d${thread}`, false) ? track.rows : USUAL_DEPTH) : 12;
		addBand(lane, track, lane.open ? FRAME_HEIGHT : FOLDED_FRAME_HEIGHT, Math.min(track.rows, most));
	}
	lane.height = Math.max(lane.height, HEADING_HEIGHT);
	return [lane, ...counterLanes(tracks, `${tid}`)];
}

function cpuLanes(byCpu: Map<number, Track[]>): Lane[] {
	type Place = { cpu: number; node: number; package: number; core: number; thread: number };
	const places = noted<Place>("topology", "cpu", "node", "package", "core", "thread").sort(
		(a, b) => a.node - b.node || a.package - b.package || a.core - b.core || a.thread - b.thread,
	);
	const ranks = new Map(places.map((place, rank) => [place.cpu, rank]));
	const rankOf = (cpu: number): number => ranks.get(cpu) ?? places.length + cpu;
	const manyNodes = places.some((place) => place.node !== places[0].node);
	return [...byCpu]
		.sort(([a], [b]) => rankOf(a) - rankOf(b))
		.flatMap(([cpu, tracks]) => {
			const place = places[rankOf(cpu)];
			const detail = place ? `${manyNodes ? `node ${place.node} · ` : ""}core ${place.core}` : "";
			const lane = newLane(`c${cpu}`, `CPU ${cpu}`, detail);
			const heights = { running: 20, queue: 16, instants: 14 };
			for (const kind of ["running", "queue", "instants"] as const)
				for (const track of ofKind(tracks, kind)) addBand(lane, track, heights[kind]);
			lane.gaps = ofKind(tracks, "gaps");
			lane.height = Math.max(lane.height, HEADING_HEIGHT);
			return [lane, ...counterLanes(tracks, `CPU ${cpu}`)];
		});
}

function traceLanes(tracks: Track[]): Lane[] {
	const lanes = ofKind(tracks, "instants", "gaps").map((track) => {
		const lane = newLane(`k${track.row}`, track.kind === "gaps" ? track.name : "Events", "");
		addBand(lane, track, FRAME_HEIGHT);
		return lane;
	});
	return [...lanes, ...counterLanes(tracks, "")];
}

function group(
	key: string,
	title: string,
	detail: string,
	byDefault: boolean,
	members: () => Lane[],
): Lane[] {
	const open = isOpen(key, byDefault);
	const heading = { ...newLane(key, title, detail), heading: true, open, height: HEADING_HEIGHT };
	return open ? [heading, ...members()] : [heading];
}

function groupBy<T>(items: Iterable<T>, keyOf: (item: T) => number | null): Map<number, T[]> {
	const groups = new Map<number, T[]>();
	for (const item of items) {
		const key = keyOf(item);
		if (key !== null) (groups.get(key) ?? groups.set(key, []).get(key))?.push(item);
	}
	return groups;
}

/** The key of the heading that the thread's lane is under. */
export function headingKey(thread: number): string {
	return isBystander(thread) ? "others" : `p${trace.threads[thread].pid}`;
}

/** `room` is the height on the screen, of which pinned lanes may keep half. */
export function arrangeLanes(room: number): Lane[] {
	const byThread = groupBy(trace.tracks, (track) => track.thread);
	const byCpu = groupBy(trace.tracks, (track) => track.cpu);
	const tracksOf = (thread: number): Track[] => byThread.get(thread) ?? [];
	const lanesOf = (threads: number[]): Lane[] => threads.flatMap((id) => threadLanes(id, tracksOf(id)));
	const isTraced = (thread: number): boolean => tracksOf(thread).some(hasFrames);

	// The trigger's thread comes first. Traced threads follow by id, and the others by activity.
	const triggerTid = hits()[0]?.tid;
	const rankOf = (thread: number): number => {
		const { tid } = trace.threads[thread];
		if (tid === triggerTid) return -(2 ** 40);
		return isTraced(thread) ? tid - 2 ** 36 : -tracksOf(thread).reduce((sum, track) => sum + track.spans, 0);
	};
	const shown = threadFilter();
	const threads = [...byThread.keys()]
		.filter((thread) => shown(thread) && !state.pinned.includes(thread))
		.map((thread) => [rankOf(thread), thread])
		.sort(([a], [b]) => a - b)
		.map(([, thread]) => thread);

	const anyTraced = trace.tracks.some(hasFrames);
	const others = threads.filter(isBystander);
	const processes = [
		...groupBy(threads, (thread) => (isBystander(thread) ? null : trace.threads[thread].pid)),
	];
	const processLanes = (traced: boolean): Lane[] =>
		processes
			.filter(([, members]) => members.some(isTraced) === traced)
			.flatMap(([pid, members]) => {
				const title = pid ? trace.threads[members[0]].process || "Process" : "Threads";
				const open = traced || !anyTraced || filterChooses();
				return group(headingKey(members[0]), title, pid ? `${pid}` : count(members.length), open, () =>
					lanesOf(members),
				);
			});

	const pinned = lanesOf(state.pinned);
	const sticky = pinned.reduce((sum, lane) => sum + lane.height, 0) <= room / 2;
	for (const lane of pinned) lane.sticky = sticky;
	const lanes = [
		...pinned,
		...traceLanes(trace.tracks.filter((track) => track.thread === null && track.cpu === null)),
		...processLanes(true),
		...(byCpu.size
			? group("cpus", "Scheduler", counted(byCpu.size, "CPU"), true, () => cpuLanes(byCpu))
			: []),
		...processLanes(false),
		...(others.length
			? group("others", "Other programs", counted(others.length, "thread"), filterChooses(), () =>
					lanesOf(others),
				)
			: []),
	];
	let y = 0;
	for (const lane of lanes) {
		lane.y = y;
		y += lane.height;
	}
	return lanes;
}
