// Gaps lie over a lane as a veil, which is striped where it is wide enough.
import { device, frame, mix, rowsOf } from "./frame";
import { eachMark, placeStrip } from "./strips";
import { colourTable, type Rgb, theme } from "./theme";
import type { Track } from "./trace";

const STRIPE_PERIOD = 8;

export interface Veil {
	colour: Rgb;
	/** For each column, up to 255. */
	strengths: Uint8Array;
	/** The left and right columns of each part with stripes. */
	striped: number[];
}

export function veilsOf(tracks: Track[]): Veil[] {
	return tracks.flatMap((track) => {
		const placed = placeStrip(track.row, frame.width);
		if (!placed || placed.first === placed.end) return [];
		const { floats, scale } = placed;
		const strengths = new Uint8Array(frame.width);
		const striped: number[] = [];
		const narrow = device(STRIPE_PERIOD) / 2;
		eachMark(placed, (left, right, at) => {
			// A short pause is the fainter the less of its pixel it fills. A loss is never faint.
			const filled = (floats[at + 3] < 0 ? floats[at + 1] - floats[at] : floats[at + 3]) * scale;
			const thin = track.loss ? 170 : 20 + 60 * Math.min(1, filled);
			strengths.fill(right - left > narrow ? 44 : thin, left, right);
			if (right - left > narrow) striped.push(left, right);
		});
		return [{ colour: colourTable(track)[0][0], strengths, striped }];
	});
}

/** Changes the line of pixels, and returns it. */
export function veiled(line: Int32Array, veils: Veil[]): Int32Array {
	for (const { colour, strengths } of veils)
		for (let x = 0; x < line.length; x++) if (strengths[x]) line[x] = mix(line[x], colour, strengths[x]);
	return line;
}

function stripeRow(
	pixels: Int32Array,
	start: number,
	row: number,
	period: number,
	parts: number[],
	ink: number,
): void {
	for (let i = 0; i < parts.length; i += 2) {
		const first = start + parts[i] + period - 1 - ((parts[i] + row) % period);
		for (let at = first, end = start + parts[i + 1]; at < end; at += period) pixels[at] = ink;
	}
}

export function paintStripes(veils: Veil[], y: number, height: number): void {
	const { pixels, width } = frame;
	const [top, bottom] = rowsOf(y, height);
	const period = device(STRIPE_PERIOD);
	for (const { colour, striped } of veils) {
		const ink = mix(theme.pixels.surface, colour, 170);
		for (let row = top; row < bottom; row++) stripeRow(pixels, row * width, row, period, striped, ink);
	}
}
