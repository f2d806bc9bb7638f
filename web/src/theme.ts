// The colours of the canvases. Those that the rest of the page shares come from styles/base.css.
import { byId, clamp } from "./dom";
import { state, update, watch } from "./state";
import { FUNCTION, isSchedulerOnly, STATE, type Track, threadLabel, trace } from "./trace";

/** Red in the low byte, as image data has it, and no alpha. */
export type Rgb = number;

function hsl(hue: number, saturation: number, lightness: number): Rgb {
	const reach = saturation * Math.min(lightness, 1 - lightness);
	const channel = (offset: number): number => {
		const k = (offset + hue / 30) % 12;
		return Math.round(255 * (lightness - reach * Math.max(-1, Math.min(k - 3, 9 - k, 1))));
	};
	return channel(0) | (channel(8) << 8) | (channel(4) << 16);
}

export function css(colour: Rgb): string {
	return `rgb(${colour & 255} ${(colour >> 8) & 255} ${colour >> 16})`;
}

/** From OKLCH, in which colours of one lightness look equally bright. */
function oklch(lightness: number, chroma: number, hue: number): Rgb {
	const [a, b] = [Math.cos, Math.sin].map((part) => chroma * part((hue * Math.PI) / 180));
	const l = (lightness + 0.3963 * a + 0.2158 * b) ** 3;
	const m = (lightness - 0.1056 * a - 0.0639 * b) ** 3;
	const s = (lightness - 0.0895 * a - 1.2915 * b) ** 3;
	const channel = (linear: number): number => Math.round(255 * clamp(linear, 0, 1) ** (1 / 2.2));
	return (
		channel(4.0767 * l - 3.3077 * m + 0.231 * s) |
		(channel(-1.2684 * l + 2.6098 * m - 0.3413 * s) << 8) |
		(channel(-0.0042 * l - 0.7034 * m + 1.7076 * s) << 16)
	);
}

const HUES = [5, 30, 55, 80, 105, 135, 160, 185, 210, 235, 260, 285, 310, 335];

function makeTheme() {
	const style = getComputedStyle(document.documentElement);
	const shared = (name: string): string => style.getPropertyValue(`--${name}`).trim();
	const pixel = (name: string): Rgb => {
		const value = Number.parseInt(shared(name).slice(1), 16);
		return (value >> 16) | (value & 0xff00) | ((value & 0xff) << 16);
	};
	const { dark } = state;
	const sleeping = dark ? hsl(222, 0.14, 0.2) : hsl(220, 0.22, 0.93);
	const tints = (dark ? [0.7, 0.76] : [0.81, 0.86]).flatMap((lightness) =>
		HUES.map((hue) => oklch(lightness, 0.09, hue)),
	);
	return {
		font: `11px ${shared("sans")}`,
		surface: shared("surface"),
		raised: shared("raised"),
		line: shared("line"),
		text: shared("text"),
		dim: shared("dim"),
		accent: shared("accent"),
		trigger: shared("trigger"),
		label: shared("label"),
		pixels: {
			surface: pixel("surface"),
			raised: pixel("raised"),
			line: pixel("line"),
			grid: pixel("grid"),
			text: pixel("text"),
			accent: pixel("accent"),
		},
		tints,
		faded: sleeping,
		loss: hsl(2, 0.75, dark ? 0.55 : 0.66),
		gap: hsl(222, 0.14, dark ? 0.45 : 0.72),
		graph: hsl(226, 0.7, dark ? 0.66 : 0.68),
		/** By enum thread_state. */
		states: [
			sleeping,
			dark ? hsl(148, 0.45, 0.5) : hsl(148, 0.5, 0.56),
			dark ? hsl(36, 0.8, 0.56) : hsl(38, 0.95, 0.6),
			sleeping,
			dark ? hsl(8, 0.7, 0.64) : hsl(8, 0.82, 0.68),
			dark ? hsl(270, 0.45, 0.68) : hsl(270, 0.55, 0.74),
		],
	};
}

export let theme: ReturnType<typeof makeTheme>;

function hash(text: string): number {
	let value = 0x811c9dc5;
	for (let i = 0; i < text.length; i++) value = Math.imul(value ^ text.charCodeAt(i), 0x01000193);
	return (value ^ (value >>> 15)) >>> 0;
}

/** The same for one name in every trace. */
export function tintOf(name: string): Rgb {
	return theme.tints[hash(name) % theme.tints.length];
}

export function matchesSearch(name: string): boolean {
	return name.toLowerCase().includes(state.search.toLowerCase());
}

/** Like tintOf(), but what the search does not match is faded. */
export function searchTint(name: string): Rgb {
	return !state.search || matchesSearch(name) ? tintOf(name) : theme.faded;
}

let functionTints: Int32Array;
let threadTints: Int32Array;

/** A track's colours as a table, and the bits of a tag that index it. */
export function colourTable(track: Track): [ArrayLike<Rgb>, number] {
	switch (track.kind) {
		case "calls":
		case "samples":
			return [functionTints, FUNCTION];
		case "states":
			return [theme.states, STATE];
		case "running":
			return [threadTints, -1];
		case "gaps":
			return [[track.loss ? theme.loss : theme.gap], 0];
		case "queue":
			return [[theme.states[2]], 0];
		case "counter":
		case "instants":
			return [[theme.graph], 0];
	}
}

export function spanColour(track: Track, tag: number): string {
	if (track.kind === "instants") return css(searchTint(trace.names[tag]));
	const [table, mask] = colourTable(track);
	return css(table[tag & mask]);
}

export function startTheme(): void {
	watch(["dark", "search"], () => {
		document.documentElement.dataset.theme = state.dark ? "dark" : "light";
		theme = makeTheme();
		functionTints = Int32Array.from(trace.functions, searchTint);
		threadTints = Int32Array.from(trace.threads, (thread) =>
			isSchedulerOnly() && !matchesSearch(threadLabel(thread)) ? theme.faded : tintOf(`${thread.tid}`),
		);
	});
	const system = matchMedia("(prefers-color-scheme: dark)");
	const follow = (): void => {
		const chosen = localStorage.getItem("theme");
		update({ dark: chosen ? chosen === "dark" : system.matches });
	};
	system.addEventListener("change", follow);
	byId("theme").addEventListener("click", () => {
		localStorage.setItem("theme", state.dark ? "light" : "dark");
		follow();
	});
	follow();
}
