// The timeline's picture, as an array of the screen's pixels. Without a GPU a canvas takes
// microseconds for each rectangle, and a screen can hold 100,000, so only text and a few lines
// are left to it.
import type { Rgb } from "./theme";

export const OPAQUE = 255 << 24;

let image = new ImageData(1, 1);
let ratio = 1;

/** Only the rows from `top` to before `bottom` are painted. */
export const frame = { pixels: new Int32Array(1), width: 1, top: 0, bottom: 0 };

/** From the page's pixels to the screen's. */
export function device(length: number): number {
	return Math.round(length * ratio);
}

export function beginFrame({ width, height }: HTMLCanvasElement, top: number, bottom: number): void {
	if (image.width !== width || image.height !== height) {
		image = new ImageData(Math.max(1, width), Math.max(1, height));
		frame.pixels = new Int32Array(image.data.buffer);
	}
	ratio = devicePixelRatio;
	frame.width = image.width;
	frame.top = Math.max(0, device(top));
	frame.bottom = Math.min(height, device(bottom));
}

export function showFrame(context: CanvasRenderingContext2D): void {
	context.putImageData(image, 0, 0, 0, frame.top, frame.width, Math.max(0, frame.bottom - frame.top));
}

/** The rows that a part of the page covers: the first, and the one after the last. */
export function rowsOf(y: number, height: number): [number, number] {
	return [Math.max(frame.top, device(y)), Math.min(frame.bottom, device(y + height))];
}

/** `strength` goes from 0 to 256. */
export function mix(under: Rgb, over: Rgb, strength: number): number {
	const redBlue = (under & 0xff00ff) * (256 - strength) + (over & 0xff00ff) * strength;
	const green = (under & 0xff00) * (256 - strength) + (over & 0xff00) * strength;
	return ((redBlue >>> 8) & 0xff00ff) | ((green >>> 8) & 0xff00) | OPAQUE;
}

/** Repeats one line of pixels down a part of the page. */
export function stretch(line: Int32Array, y: number, height: number): void {
	const [top, bottom] = rowsOf(y, height);
	for (let row = top; row < bottom; row++) frame.pixels.set(line, row * frame.width);
}

/** In the screen's pixels, and cut to the frame. */
export function fillBox(left: number, top: number, right: number, bottom: number, colour: Rgb): void {
	const { pixels, width } = frame;
	const [from, to] = [Math.max(0, left), Math.min(width, right)];
	for (let y = Math.max(top, frame.top); y < Math.min(bottom, frame.bottom); y++)
		for (let at = y * width + from; at < y * width + to; at++) pixels[at] = colour | OPAQUE;
}
