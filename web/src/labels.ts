// The names on the spans that have room for one.
import { type Line, stage } from "./stage";
import { MARK_WORDS, placeStrip } from "./strips";
import { colourTable, theme } from "./theme";
import { spanName } from "./trace";

const LEAST_WIDTH = 22;
const LEAST_HEIGHT = 14;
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

export function paintLabels(context: CanvasRenderingContext2D, line: Line): void {
	if (line.height < LEAST_HEIGHT || UNNAMED.includes(line.track.kind)) return;
	const placed = placeStrip(line.row, stage.width);
	if (!placed) return;
	const { floats, words, scale, offset } = placed;
	const [colours, mask] = colourTable(line.track);
	for (let i = placed.first; i < placed.end; i += MARK_WORDS) {
		if ((floats[i + 1] - floats[i]) * scale < LEAST_WIDTH || floats[i + 3] >= 0) continue;
		const left = Math.max(0, offset + floats[i] * scale);
		const right = Math.min(stage.width, offset + floats[i + 1] * scale);
		const faded = colours[words[i + 2] & mask] === theme.faded;
		if (faded && line.track.kind === "states") continue;
		const text = fitted(context, spanName(line.track, words[i + 2]), right - left - 8);
		// A state's colour says more than a few of its letters.
		if (!text || (line.track.kind === "states" && text.endsWith("…"))) continue;
		context.fillStyle = faded ? theme.dim : theme.label;
		context.fillText(text, Math.round(left) + 4, line.y + line.height / 2);
	}
}
