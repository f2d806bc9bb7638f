// Draws rows. A screen can hold 100,000 marks, far more than a canvas fills in a frame, so a row
// of spans is written as one line of pixels, which is then stretched to the row's height.
import { type Line, stage } from "./stage";
import { state } from "./state";
import { bestStrip, MARK_WORDS, type Strip } from "./strips";
import { colourTable, css, spanColour, theme } from "./theme";
import { BEGIN_INFERRED, END_INFERRED, hasFrames, spanName, UNFINISHED } from "./trace";

const LEAST_LABEL_WIDTH = 22;
const LEAST_LABEL_HEIGHT = 14;
const FADE_PIXELS = 28;
const OPAQUE = 255 << 24;

/** A strip against the view: a mark's edge is at `offset + edge * scale` pixels. */
interface Placed extends Strip {
	scale: number;
	offset: number;
	first: number;
}

function place(line: Line, pixels: number): Placed | null {
	const { view } = state;
	const strip = bestStrip(line.row, view, stage.width);
	if (!strip) return null;
	const perNs = pixels / (view.to - view.from);
	const scale = strip.pixelNs * perNs;
	const offset = (strip.from - view.from) * perNs;
	let first = 0;
	while (first < strip.floats.length && offset + strip.floats[first + 1] * scale < 0) first += MARK_WORDS;
	return { ...strip, scale, offset, first };
}

/** Lets a span fade out towards an edge whose time was not seen. */
function fade(pixels: Uint32Array, edge: number, step: number, length: number): void {
	for (let i = 0; i < length; i++) {
		const alpha = 60 + (195 * i) / length;
		pixels[edge + i * step] = (pixels[edge + i * step] & ~OPAQUE) | (alpha << 24);
	}
}

function rasterize(line: Line, pixels: Uint32Array): void {
	const width = pixels.length;
	const placed = place(line, width);
	if (!placed) return;
	const { floats, words, scale, offset } = placed;
	const [colours, mask] = colourTable(line.track);
	const framed = hasFrames(line.track);
	const parted = framed || line.track.kind === "running";
	for (let i = placed.first; i < floats.length; i += MARK_WORDS) {
		const left = offset + floats[i] * scale;
		if (left >= width) break;
		const right = offset + floats[i + 1] * scale;
		const tag = words[i + 2];
		const busy = floats[i + 3];
		const from = left < 0 ? 0 : left | 0;
		let to = right >= width ? width : Math.max(from + 1, right | 0);
		if (busy >= 0) {
			// Spans within one pixel: the more of it they fill, the stronger the colour.
			const colour = colours[tag & mask] | ((busy >= 1 ? 255 : 130 + 125 * busy) << 24);
			to = Math.min(width, Math.max(to, (right + 0.5) | 0));
			for (let x = from; x < to; x++) pixels[x] = colour;
			continue;
		}
		if (parted && to - from > 4 && right < width) to--;
		pixels.fill(colours[tag & mask] | OPAQUE, from, to);
		if (!framed || to - from < 8) continue;
		const length = Math.min(FADE_PIXELS * devicePixelRatio, (to - from) >> 1);
		if (tag & BEGIN_INFERRED && left >= 0) fade(pixels, from, 1, length);
		if (tag & (END_INFERRED | UNFINISHED) && right <= width) fade(pixels, to - 1, -1, length);
	}
}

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

function paintLabels(context: CanvasRenderingContext2D, line: Line): void {
	const placed = line.height >= LEAST_LABEL_HEIGHT && place(line, stage.width);
	if (!placed) return;
	const { floats, words, scale, offset } = placed;
	const [colours, mask] = colourTable(line.track);
	for (let i = placed.first; i < floats.length; i += MARK_WORDS) {
		if ((floats[i + 1] - floats[i]) * scale < LEAST_LABEL_WIDTH || floats[i + 3] >= 0) continue;
		const left = Math.max(0, offset + floats[i] * scale);
		const right = Math.min(stage.width, offset + floats[i + 1] * scale);
		if (left >= stage.width) break;
		const faded = colours[words[i + 2] & mask] === theme.faded;
		if (faded && line.track.kind === "states") continue;
		const text = fitted(context, spanName(line.track, words[i + 2]), right - left - 8);
		context.fillStyle = faded ? theme.dim : theme.label;
		context.fillText(text, Math.round(left) + 4, line.y + line.height / 2);
	}
}

const scratch = document.createElement("canvas");
let image = new ImageData(1, 1);

function paintSpans(context: CanvasRenderingContext2D, lines: Line[]): void {
	if (!lines.length) return;
	const { width } = context.canvas;
	if (image.width !== width || image.height < lines.length) {
		image = new ImageData(width, lines.length + 16);
		scratch.width = image.width;
		scratch.height = image.height;
	}
	const pixels = new Uint32Array(image.data.buffer, 0, width * lines.length).fill(0);
	for (const [i, line] of lines.entries()) rasterize(line, pixels.subarray(i * width, (i + 1) * width));
	scratch.getContext("2d")?.putImageData(image, 0, 0, 0, 0, width, lines.length);
	context.save();
	context.resetTransform();
	context.imageSmoothingEnabled = false;
	for (const [i, { y, height }] of lines.entries()) {
		const top = Math.round(y * devicePixelRatio);
		const bottom = Math.round((y + height - (height > 4 ? 1 : 0)) * devicePixelRatio);
		context.drawImage(scratch, 0, i, width, 1, 0, top, width, bottom - top);
	}
	context.restore();
	for (const line of lines) paintLabels(context, line);
}

/** Calls `visit` with the edges of each visible mark, and its place in the strip. */
function eachMark(line: Line, visit: (left: number, right: number, strip: Strip, at: number) => void): void {
	const placed = place(line, stage.width);
	if (!placed) return;
	const { floats, scale, offset } = placed;
	for (
		let i = placed.first;
		i < floats.length && offset + floats[i] * scale <= stage.width;
		i += MARK_WORDS
	) {
		const left = Math.max(-1, offset + floats[i] * scale);
		visit(left, Math.max(left + 1, Math.min(stage.width + 1, offset + floats[i + 1] * scale)), placed, i);
	}
}

function paintValues(context: CanvasRenderingContext2D, line: Line): void {
	const { least = 0, most = 0, kind } = line.track;
	const range = Math.max(most - least, kind === "queue" ? 3 : 0) || 1;
	// A queue is mostly short, and a few long ones should not flatten the rest.
	const power = kind === "queue" ? 0.5 : 1;
	const yOf = (value: number): number =>
		line.y + line.height - ((value - least) / range) ** power * (line.height - 1);
	const zero = Math.round(yOf(0));
	context.fillStyle = css(colourTable(line.track)[0][0]);
	eachMark(line, (left, right, strip, at) => {
		const x = Math.floor(left);
		const height = Math.round(yOf(strip.floats[at + 2])) - zero;
		context.fillRect(x, zero, Math.max(1, Math.floor(right) - x), height || -1);
	});
}

function paintInstants(context: CanvasRenderingContext2D, line: Line): void {
	const middle = line.y + line.height / 2;
	let last = -Infinity;
	eachMark(line, (x, _, strip, at) => {
		const crowded = x - last < 5;
		last = x;
		context.fillStyle = spanColour(line.track, strip.words[at + 2]);
		if (crowded) return context.fillRect(Math.floor(x), middle - 3, 1, 6);
		context.beginPath();
		context.moveTo(x, middle - 5);
		context.lineTo(x + 4, middle);
		context.lineTo(x, middle + 5);
		context.lineTo(x - 4, middle);
		context.closePath();
		context.fill();
		context.strokeStyle = theme.dim;
		context.lineWidth = 0.5;
		context.stroke();
	});
}

export function paintLines(context: CanvasRenderingContext2D, lines: Line[]): void {
	const spans: Line[] = [];
	for (const line of lines) {
		const { kind } = line.track;
		if (kind === "counter" || kind === "queue") paintValues(context, line);
		else if (kind === "instants") paintInstants(context, line);
		else spans.push(line);
	}
	paintSpans(context, spans);
}

const hatchings = new Map<string, CanvasPattern | null>();

function makeHatching(context: CanvasRenderingContext2D, colour: string): CanvasPattern | null {
	const tile = document.createElement("canvas");
	tile.width = tile.height = 8;
	const pen = tile.getContext("2d") as CanvasRenderingContext2D;
	pen.fillStyle = colour;
	for (let i = 0; i < 8; i++) pen.fillRect(i, 7 - i, 1, 1);
	pen.globalAlpha = 0.2;
	pen.fillRect(0, 0, 8, 8);
	return context.createPattern(tile, "repeat");
}

export function paintGaps(context: CanvasRenderingContext2D, line: Line): void {
	const colour = spanColour(line.track, 0);
	if (!hatchings.has(colour)) hatchings.set(colour, makeHatching(context, colour));
	context.globalAlpha = 0.6;
	eachMark(line, (left, right) => {
		context.fillStyle = (right - left > 4 && hatchings.get(colour)) || colour;
		context.fillRect(left, line.y, right - left, line.height);
	});
	context.globalAlpha = 1;
}
