// What the server has drawn of each row. A strip is wider than the screen, so most pans need no
// request, and until a finer one comes a coarser one is stretched in its place.
import { OneAtATime, request } from "./api";
import { stage } from "./stage";
import { type Stretch, state, traceEnd } from "./state";

/** Words in a `struct row_mark`: left, right, tag and busy. */
export const MARK_WORDS = 4;

interface Strip extends Stretch {
	pixelNs: number;
	floats: Float32Array;
	words: Uint32Array;
}

const STRIPS_PER_ROW = 3;
const ROWS_KEPT = 400;
const CELLS_PER_REQUEST = 1 << 20;
/** In widths of the view: how much a strip has to spare on each side, and when that is too little. */
const MARGIN = 0.35;
const LEAST_MARGIN = 0.1;

/** The newest first. */
const strips = new Map<number, Strip[]>();
const loader = new OneAtATime();

function overlap(strip: Strip, view: Stretch): number {
	return Math.max(0, Math.min(strip.to, view.to) - Math.max(strip.from, view.from)) / (view.to - view.from);
}

function shiftFor(view: Stretch, width: number): number {
	return Math.max(0, Math.round(Math.log2((view.to - view.from) / width)));
}

function widened(view: Stretch, margin: number): Stretch {
	const spare = (view.to - view.from) * margin;
	return { from: Math.max(0, view.from - spare), to: Math.min(traceEnd(), view.to + spare) };
}

/** The strip that covers most of the view, and of those the nearest in scale. */
function bestStrip(row: number, view: Stretch, width: number): Strip | undefined {
	const shift = shiftFor(view, width);
	const score = (strip: Strip): number =>
		overlap(strip, view) - 0.02 * Math.abs(Math.log2(strip.pixelNs) - shift);
	return strips.get(row)?.reduce((best, strip) => (score(strip) > score(best) ? strip : best));
}

/** A strip against the view: a mark's edge is at `offset + edge * scale` pixels. */
export interface Placed {
	floats: Float32Array;
	words: Uint32Array;
	pixels: number;
	scale: number;
	offset: number;
	/** The marks in view begin at the one word, and end before the other. */
	first: number;
	end: number;
}

/** The first word of the first mark whose left (0) or right (1) edge is at `least` or beyond. */
function markFrom(floats: Float32Array, edge: 0 | 1, least: number): number {
	let low = 0;
	for (let high = floats.length / MARK_WORDS; low < high; ) {
		const middle = (low + high) >> 1;
		if (floats[middle * MARK_WORDS + edge] < least) low = middle + 1;
		else high = middle;
	}
	return low * MARK_WORDS;
}

/** For a view that is so many pixels wide. Null if the row has not come yet. */
export function placeStrip(row: number, pixels: number): Placed | null {
	const { view } = state;
	const strip = bestStrip(row, view, stage.width);
	if (!strip) return null;
	const { floats, words } = strip;
	const perNs = pixels / (view.to - view.from);
	const scale = strip.pixelNs * perNs;
	const offset = (strip.from - view.from) * perNs;
	const [first, end] = [markFrom(floats, 1, -offset / scale), markFrom(floats, 0, (pixels - offset) / scale)];
	return { floats, words, pixels, scale, offset, first, end };
}

/** Calls `visit` with the columns of each mark in view, at least one, and its first word. */
export function eachMark(placed: Placed, visit: (left: number, right: number, at: number) => void): void {
	const { floats, pixels, scale, offset } = placed;
	for (let i = placed.first; i < placed.end; i += MARK_WORDS) {
		const left = Math.max(0, offset + floats[i] * scale) | 0;
		visit(left, Math.max(left + 1, Math.min(pixels, offset + floats[i + 1] * scale) | 0), i);
	}
}

function store(row: number, strip: Strip): void {
	const kept = [strip, ...(strips.get(row) ?? [])].slice(0, STRIPS_PER_ROW);
	strips.delete(row);
	strips.set(row, kept);
}

function rowsLacking(rows: number[], view: Stretch, width: number): number[] {
	const pixelNs = 2 ** shiftFor(view, width);
	const { from, to } = widened(view, LEAST_MARGIN);
	const serves = (strip: Strip): boolean => strip.pixelNs === pixelNs && strip.from <= from && strip.to >= to;
	return rows.filter((row) => !strips.get(row)?.some(serves));
}

async function load(wanted: number[], view: Stretch, width: number): Promise<void> {
	const shift = shiftFor(view, width);
	const pixelNs = 2 ** shift;
	const wide = widened(view, MARGIN);
	const from = Math.floor(wide.from / pixelNs) * pixelNs;
	const pixels = Math.ceil((wide.to - from) / pixelNs) + 1;
	const rows = rowsLacking(wanted, view, width).slice(0, CELLS_PER_REQUEST / (pixels + 8));
	if (!rows.length) return;
	const response = await request("api/marks", { rows: rows.join(","), from, shift, pixels });
	const buffer = await response.arrayBuffer();
	const words = new Uint32Array(buffer);
	const floats = new Float32Array(buffer);
	for (let at = 0; at < words.length; ) {
		const row = words[at];
		const first = at + MARK_WORDS;
		at = first + words[at + 1] * MARK_WORDS;
		const marks = { floats: floats.subarray(first, at), words: words.subarray(first, at) };
		store(row, { from, to: from + pixels * pixelNs, pixelNs, ...marks });
	}
	const visible = new Set(wanted);
	for (const row of strips.keys()) if (strips.size > ROWS_KEPT && !visible.has(row)) strips.delete(row);
}

/** Returns whether all rows are at hand. If not, `loaded` is called once more of them are. */
export function wantStrips(rows: number[], view: Stretch, width: number, loaded: () => void): boolean {
	if (!rowsLacking(rows, view, width).length) return true;
	loader.run(() => load(rows, view, width).then(loaded));
	return false;
}
