// The range's time by call path. A click zooms into a frame.
import { get } from "../api";
import { el, fill, swatch, tooltip } from "../dom";
import { scopeParameters } from "../filter";
import { counted, duration, percent } from "../format";
import { state, update } from "../state";
import { css, searchTint, theme } from "../theme";
import { trace } from "../trace";
import { empty, exact, type Panel } from "./parts";

/** A caller comes before its callees. The first is the root, and has no function. */
interface Frame {
	parent: number | null;
	function: number | null;
	calls: number;
	total_ns: number;
	self_ns: number;
}

const FRAME_HEIGHT = 18;
const LEAST_SHARE = 0.0015;

function frameElement(frame: Frame, whole: number, zoom: () => void): HTMLElement {
	const name = frame.function === null ? "All" : trace.functions[frame.function];
	const tint = frame.function === null ? theme.faded : searchTint(name);
	const colour = css(tint);
	const element = exact(
		el(tint === theme.faded ? "div.frame.faded" : "div.frame", name),
		"total",
		frame.total_ns,
	);
	element.style.background = colour;
	element.addEventListener("click", zoom);
	element.addEventListener("pointermove", (event) =>
		tooltip(
			event,
			el("div", swatch(colour), el("b", duration(frame.total_ns)), name),
			el(
				"div.dim",
				`${percent(frame.total_ns / whole)} of all, ${duration(frame.self_ns)} self`,
				frame.calls > 0 && `, ${counted(frame.calls, "call")}`,
			),
		),
	);
	return element;
}

function callersOf(frames: Frame[], frame: number): number[] {
	const callers: number[] = [];
	for (let id = frames[frame].parent; id !== null; id = frames[id].parent) callers.unshift(id);
	return callers;
}

/** The frame that was zoomed into, or the nearest of its callers that this range has. */
function focusOf(frames: Frame[], callees: number[][]): number {
	let focus = 0;
	for (const wanted of state.flamePath) {
		const callee = callees[focus].find((id) => frames[id].function === wanted && frames[id].total_ns > 0);
		if (callee === undefined) break;
		focus = callee;
	}
	return focus;
}

function flameGraph(frames: Frame[]): HTMLElement {
	const callees = frames.map((): number[] => []);
	for (const [id, { parent }] of frames.entries()) if (parent !== null) callees[parent].push(id);
	for (const ids of callees) ids.sort((a, b) => frames[b].total_ns - frames[a].total_ns);
	const graph = el("div.flame");
	const zoom = (focus: number): void => {
		update({ flamePath: [...callersOf(frames, focus), focus].flatMap((id) => frames[id].function ?? []) });
		draw(focus);
	};
	const draw = (focus: number): void => {
		const callers = callersOf(frames, focus);
		const shareOf = (id: number): number => Math.min(1, frames[id].total_ns / frames[focus].total_ns);
		const placed = [...callers, focus].map((id, depth) => ({ id, depth, left: 0 }));
		for (let i = callers.length; i < placed.length; i++) {
			let { left } = placed[i];
			for (const id of callees[placed[i].id].filter((callee) => shareOf(callee) >= LEAST_SHARE)) {
				placed.push({ id, depth: placed[i].depth + 1, left });
				left += shareOf(id);
			}
		}
		fill(graph);
		for (const { id, depth, left } of placed) {
			const element = graph.appendChild(frameElement(frames[id], frames[0].total_ns, () => zoom(id)));
			element.classList.toggle("above", depth < callers.length);
			if (shareOf(id) < 0.015) element.textContent = "";
			element.style.top = `${depth * FRAME_HEIGHT}px`;
			element.style.left = `${100 * left}%`;
			element.style.width = `${100 * shareOf(id)}%`;
		}
		graph.style.height = `${(placed[placed.length - 1].depth + 1) * FRAME_HEIGHT}px`;
	};
	graph.addEventListener("pointerleave", () => tooltip(null));
	draw(focusOf(frames, callees));
	return graph;
}

export const flamePanel: Panel = {
	name: "flame",
	title: "Flame graph",
	ranged: true,
	key: () => [scopeParameters(), state.search],
	async build(signal) {
		const frames = await get<Frame[]>("flame", scopeParameters(), signal);
		return frames[0].total_ns ? flameGraph(frames) : empty("No calls or samples in this range.");
	},
};
