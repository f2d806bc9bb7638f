// The names on the spans that have room for one.
import { FADE_PIXELS } from "./paint";
import { type Line, stage } from "./stage";
import { MARK_WORDS, placeStrip } from "./strips";
import { colourTable, theme } from "./theme";
import { BEGIN_INFERRED, END_INFERRED, hasFrames, spanName, UNFINISHED } from "./trace";

const LEAST_WIDTH = 22;
const LEAST_HEIGHT = 14;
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

export function paintLabels(context: CanvasRenderingContext2D, line: Line): void {
	if (line.height < LEAST_HEIGHT || UNNAMED.includes(line.track.kind)) return;
	const placed = placeStrip(line.row, stage.width);
	if (!placed) return;
	const { floats, words, scale, offset } = placed;
	const [colours, mask] = colourTable(line.track);
	for (let i = placed.first; i < placed.end; i += MARK_WORDS) {
		if ((floats[i + 1] - floats[i]) * scale < LEAST_WIDTH || floats[i + 3] >= 0) continue;
		const [left, right] = roomOn(
			line,
			words[i + 2],
			offset + floats[i] * scale,
			offset + floats[i + 1] * scale,
		);
		const faded = colours[words[i + 2] & mask] === theme.faded;
		if (faded && line.track.kind === "states") continue;
		const text = fitted(context, spanName(line.track, words[i + 2]), right - left - 8);
		// A state's colour says more than a few of its letters.
		if (!text || (line.track.kind === "states" && text.endsWith("…"))) continue;
		context.fillStyle = faded ? theme.dim : theme.label;
		context.fillText(text, Math.round(left) + 4, line.y + line.height / 2);
	}
}
