// The names on the spans that have room for one.
import { FADE_PIXELS } from "./paint";
import { type Line, stage } from "./stage";
import { MARK_WORDS, type Placed, placeStrip } from "./strips";
import { colourTable, theme } from "./theme";
import { BEGIN_INFERRED, END_INFERRED, FUNCTION, hasFrames, spanName, UNFINISHED } from "./trace";

const LEAST_WIDTH = 22;
const LEAST_HEIGHT = 14;
const WIDEST_GAP_IN_RUN = 4;
/** So much of a fade is too near the background to write on. */
const FAINT_SHARE = 0.6;
const UNNAMED = ["counter", "queue", "instants"];

const widths = new Map<string, number>();

/** The text, cut to fit. Widths are remembered, since measuring is slow. */
function fitted(context: CanvasRenderingContext2D, text: string, room: number): string {
	let width = widths.get(text);
	if (width === undefined) {
		width = context.measureText(text).width;
		widths.set(text, width);
	}
	if (width <= room) return text;
	const letters = Math.floor((text.length * room) / width / 1.08 - 1.5);
	return letters < 2 ? "" : `${text.slice(0, letters)}…`;
}

/** The part of a bar that is on the screen and does not fade. */
function roomOn(line: Line, tag: number, start: number, end: number): [number, number] {
	const [left, right] = [Math.max(0, start), Math.min(stage.width, end)];
	const faint = hasFrames(line.track) ? FAINT_SHARE * Math.min(FADE_PIXELS, (right - left) / 2) : 0;
	return [
		tag & BEGIN_INFERRED && start > -1 ? left + faint : left,
		tag & (END_INFERRED | UNFINISHED) && end < stage.width + 1 ? right - faint : right,
	];
}

/** Neighbouring bars of one function look like one, and share a name. Returns the last of them. */
function endOfRun({ floats, words, scale, end }: Placed, first: number): number {
	let last = first;
	for (let next = first + MARK_WORDS; next < end; last = next, next += MARK_WORDS) {
		const gap = (floats[next] - floats[last + 1]) * scale;
		if (gap > WIDEST_GAP_IN_RUN || (words[next + 2] ^ words[first + 2]) & FUNCTION) break;
	}
	return last;
}

export function paintLabels(context: CanvasRenderingContext2D, line: Line): void {
	if (line.height < LEAST_HEIGHT || UNNAMED.includes(line.track.kind)) return;
	const placed = placeStrip(line.row, stage.width);
	if (!placed) return;
	const { floats, words, scale, offset } = placed;
	const [colours, mask] = colourTable(line.track);
	const sampled = line.track.kind === "samples";
	for (let i = placed.first, last = i; i < placed.end; i = last + MARK_WORDS) {
		last = sampled ? endOfRun(placed, i) : i;
		const [start, end] = [offset + floats[i] * scale, offset + floats[last + 1] * scale];
		if (end - start < LEAST_WIDTH || (!sampled && floats[i + 3] >= 0)) continue;
		const [left, right] = roomOn(line, words[i + 2], start, end);
		const faded = colours[words[i + 2] & mask] === theme.faded;
		if (faded && line.track.kind === "states") continue;
		const text = fitted(context, spanName(line.track, words[i + 2]), right - left - 8);
		// A state's colour says more than a few of its letters.
		if (!text || (line.track.kind === "states" && text.endsWith("…"))) continue;
		context.fillStyle = faded ? theme.dim : theme.label;
		context.fillText(text, Math.round(left) + 4, line.y + line.height / 2);
	}
}
