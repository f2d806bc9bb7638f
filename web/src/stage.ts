// Where things are on the screen: the lanes as scrolled, and the scale of time.
import { byId, toast } from "./dom";
import { threadFilter } from "./filter";
import { arrangeLanes, headingKey, type Lane } from "./lanes";
import { flipped, state, update } from "./state";
import { type Track, threadLabel, trace, trackOf } from "./trace";

/** One row, where it is drawn. */
export interface Line {
	row: number;
	track: Track;
	y: number;
	height: number;
}

export const scroller = byId("scroller");
export const canvas = byId<HTMLCanvasElement>("timeline");

/** The canvas's size and the scroll position, read once for each frame. */
export const stage = { width: 1, height: 1, scroll: 0, lanes: [] as Lane[] };

export function arrange(): void {
	const room = scroller.clientHeight;
	stage.lanes = arrangeLanes(room);
	const last = stage.lanes[stage.lanes.length - 1];
	byId("stage").style.height = `${room}px`;
	byId("filler").style.height = `${Math.max(0, (last ? last.y + last.height : 0) - room + 24)}px`;
	measure();
}

export function measure(): void {
	stage.width = Math.max(1, canvas.clientWidth);
	stage.height = canvas.clientHeight;
	stage.scroll = Math.round(scroller.scrollTop);
}

export function xOf(ns: number): number {
	return ((ns - state.view.from) / (state.view.to - state.view.from)) * stage.width;
}

export function timeAt(x: number): number {
	return state.view.from + (x / stage.width) * (state.view.to - state.view.from);
}

export function topOf(lane: Lane): number {
	return lane.sticky ? lane.y : lane.y - stage.scroll;
}

/** In the order of drawing: sticky lanes last. */
export function visibleLanes(): Lane[] {
	const visible = stage.lanes.filter((lane) => topOf(lane) < stage.height && topOf(lane) + lane.height > 0);
	return visible.sort((a, b) => +a.sticky - +b.sticky);
}

export function visibleLines(lane: Lane): Line[] {
	const lines: Line[] = [];
	for (const { track, y, lineHeight, lines: count } of lane.bands) {
		const top = topOf(lane) + y;
		const end = Math.min(count, Math.ceil((stage.height - top) / lineHeight));
		for (let depth = Math.max(0, Math.floor(-top / lineHeight)); depth < end; depth++)
			lines.push({ row: track.row + depth, track, y: top + depth * lineHeight, height: lineHeight });
	}
	return lines;
}

/** A lane's gaps, as lines that cover it. */
export function gapLines(lane: Lane): Line[] {
	return lane.gaps.map((track) => ({ row: track.row, track, y: topOf(lane), height: lane.height }));
}

export function laneAt(y: number): Lane | undefined {
	return stage.lanes.find((lane) => y >= topOf(lane) && y < topOf(lane) + lane.height);
}

/** Null if the row is hidden or folded away. It may lie off the screen. */
export function lineOf(row: number): Line | null {
	const track = trackOf(row);
	for (const lane of stage.lanes) {
		if (lane.gaps.includes(track)) return { row, track, y: topOf(lane), height: lane.height };
		const band = lane.bands.find((candidate) => candidate.track === track);
		if (band && row - track.row < band.lines)
			return {
				row,
				track,
				y: topOf(lane) + band.y + (row - track.row) * band.lineHeight,
				height: band.lineHeight,
			};
	}
	return null;
}

/** Unfolds what hides the row, and scrolls to it. If the filter hides it, says so. */
export function revealRow(row: number): void {
	const { thread, cpu, row: firstRow } = trackOf(row);
	const laneOf = (key: string): Lane | undefined => stage.lanes.find((lane) => lane.key === key);
	const toggle = (key: string): void => update({ toggled: flipped(state.toggled, key) });
	if (cpu !== null && laneOf("cpus")?.open === false) toggle("cpus");
	if (thread !== null) {
		if (!state.pinned.includes(thread) && !threadFilter()(thread)) {
			toast(`The filter hides ${threadLabel(trace.threads[thread])}.`);
			return;
		}
		for (const key of [headingKey(thread), `t${thread}`]) if (laneOf(key)?.open === false) toggle(key);
		if (row > firstRow && !lineOf(row) && laneOf(`t${thread}`)) toggle(`d${thread}`);
	}
	if (laneOf(`t${thread}`)?.sticky) return;
	measure();
	const line = lineOf(row);
	const covered = stage.lanes.reduce((sum, lane) => sum + (lane.sticky ? lane.height : 0), 0);
	if (line && (line.y < covered || line.y + line.height > stage.height))
		scroller.scrollTop += line.y - covered - (stage.height - covered) / 3;
}
