// Paints rows into the frame. A row of spans is made as one line of pixels, and then stretched.
import { device, fillBox, frame, mix, OPAQUE, stretch } from "./frame";
import { paintStripes, type Veil, veiled } from "./gaps";
import type { Line } from "./stage";
import { eachMark, MARK_WORDS, type Placed, placeStrip } from "./strips";
import { colourTable, searchTint, theme } from "./theme";
import { BEGIN_INFERRED, END_INFERRED, hasFrames, trace, UNFINISHED } from "./trace";

export const FADE_PIXELS = 28;

let scanline = new Int32Array(0);

/** Lets a span fade out towards an edge whose time was not seen. */
function fade(ground: Int32Array, edge: number, step: number, length: number): void {
	for (let i = 0, x = edge; i < length; i++, x += step)
		scanline[x] = mix(ground[x], scanline[x], (60 + (195 * i) / length) | 0);
}

/** The result lasts until the next call. */
function spanPixels(line: Line, placed: Placed, ground: Int32Array): Int32Array {
	const { width } = frame;
	if (scanline.length !== width) scanline = new Int32Array(width);
	const pixels = scanline;
	pixels.set(ground);
	const { floats, words, scale, offset } = placed;
	const [colours, mask] = colourTable(line.track);
	const framed = hasFrames(line.track);
	const fadePixels = device(FADE_PIXELS);
	const ofStates = line.track.kind === "states";
	const faintest = ofStates ? 70 : 130;
	const parted = framed || line.track.kind === "running";
	for (let i = placed.first; i < placed.end; i += MARK_WORDS) {
		const left = offset + floats[i] * scale;
		const right = offset + floats[i + 1] * scale;
		const tag = words[i + 2];
		const busy = floats[i + 3];
		const colour = colours[tag & mask];
		const from = left < 0 ? 0 : left | 0;
		let to = right >= width ? width : Math.max(from + 1, right | 0);
		if (busy >= 0) {
			// Spans within one pixel: the more of it they fill, the stronger the colour.
			const strength = busy >= 1 ? 256 : (faintest + (256 - faintest) * busy) | 0;
			to = Math.min(width, Math.max(to, (right + 0.5) | 0));
			for (let x = from; x < to; x++) pixels[x] = mix(ofStates ? theme.faded : ground[x], colour, strength);
			continue;
		}
		if (parted && to - from > 4 && right < width) to--;
		for (let x = from; x < to; x++) pixels[x] = colour | OPAQUE;
		if (!framed || to - from < 8) continue;
		const length = Math.min(fadePixels, (to - from) >> 1);
		if (tag & BEGIN_INFERRED && left >= 0) fade(ground, from, 1, length);
		if (tag & (END_INFERRED | UNFINISHED) && right <= width) fade(ground, to - 1, -1, length);
	}
	return pixels;
}

function paintValues(line: Line, placed: Placed): void {
	const { least = 0, most = 0, kind } = line.track;
	const range = Math.max(most - least, kind === "queue" ? 3 : 0) || 1;
	const yOf = (value: number): number => {
		const share = (value - least) / range;
		// A queue is mostly short, and a few long ones should not flatten the rest.
		return device(line.y + line.height - (kind === "queue" ? Math.sqrt(share) : share) * (line.height - 1));
	};
	const zero = yOf(0);
	const colour = colourTable(line.track)[0][0];
	eachMark(placed, (left, right, at) => {
		const y = yOf(placed.floats[at + 2]);
		fillBox(left, y === zero ? y - 1 : Math.min(y, zero), right, Math.max(y, zero), colour);
	});
}

function paintDiamond(x: number, y: number, radius: number, colour: number): void {
	for (let dy = -radius; dy <= radius; dy++) {
		const reach = radius - Math.abs(dy);
		fillBox(x - reach, y + dy, x + reach + 1, y + dy + 1, colour);
	}
}

function paintInstants(line: Line, placed: Placed): void {
	const middle = device(line.y + line.height / 2);
	const radius = device(5);
	let last = -radius;
	eachMark(placed, (x, _, at) => {
		const colour = searchTint(trace.names[placed.words[at + 2]]);
		if (x - last < radius) {
			fillBox(x, middle - device(3), x + 1, middle + device(3), colour);
		} else {
			paintDiamond(x, middle, radius, mix(colour, theme.pixels.text, 110));
			paintDiamond(x, middle, radius - device(1), colour);
		}
		last = x;
	});
}

/** Paints a part of the page, with its lines from top to bottom. `ground` lies behind them. */
export function paintPart(y: number, height: number, lines: Line[], ground: Int32Array, veils: Veil[]): void {
	const bare = veiled(ground.slice(), veils);
	let done = y;
	const paintBareTo = (end: number): void => {
		stretch(bare, done, end - done);
		done = end;
	};
	for (const line of lines) {
		const placed = placeStrip(line.row, frame.width);
		if (!placed) continue;
		const { kind } = line.track;
		if (kind === "counter" || kind === "queue" || kind === "instants") {
			paintBareTo(line.y + line.height);
			(kind === "instants" ? paintInstants : paintValues)(line, placed);
		} else {
			paintBareTo(line.y);
			done += line.height - (line.height > 4 ? 1 : 0);
			stretch(veiled(spanPixels(line, placed, ground), veils), line.y, done - line.y);
		}
	}
	paintBareTo(y + height);
	paintStripes(veils, y, height);
}
