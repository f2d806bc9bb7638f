// The ruler, and above it the overview of the whole trace.
import { byId, clamp, drag, freshContext } from "./dom";
import { duration, moment } from "./format";
import { stage, xOf } from "./stage";
import { type Stretch, selectedStretch, show, showAll, state, traceLength } from "./state";
import { css, theme } from "./theme";
import { hits, trace } from "./trace";

const overview = byId<HTMLCanvasElement>("overview");
export const ruler = byId<HTMLCanvasElement>("ruler");

/** Round times, at least 110 pixels apart. */
export function ticks({ from, to }: Stretch): { step: number; times: number[] } {
	const least = Math.max(1, ((to - from) * 110) / stage.width);
	const decade = 10 ** Math.floor(Math.log10(least));
	const step = decade * ([1, 2, 5].find((factor) => factor * decade >= least) ?? 10);
	const first = Math.ceil(from / step);
	return {
		step,
		times: Array.from({ length: Math.floor(to / step) - first + 1 }, (_, i) => (first + i) * step),
	};
}

function paintBadge(context: CanvasRenderingContext2D, text: string, centre: number, colour: string): void {
	const width = context.measureText(text).width + 12;
	const x = Math.round(clamp(centre - width / 2, 0, stage.width - width));
	context.fillStyle = colour;
	context.beginPath();
	context.arc(x + 4, 12, 8, Math.PI / 2, -Math.PI / 2);
	context.arc(x + width - 4, 12, 8, -Math.PI / 2, Math.PI / 2);
	context.fill();
	context.fillStyle = theme.surface;
	context.fillText(text, x + 6, 12.5);
}

/** Whether a badge would cover some of a label that begins at `x`. */
function isUnderBadge(x: number, width: number, { from, to }: Stretch): boolean {
	const centre = (clamp(xOf(from), 0, stage.width) + clamp(xOf(to), 0, stage.width)) / 2;
	return to >= state.view.from && from <= state.view.to && x < centre + 34 && x + width > centre - 34;
}

function paintBracket(context: CanvasRenderingContext2D, { from, to }: Stretch, colour: string): void {
	if (to < state.view.from || from > state.view.to) return;
	const left = Math.max(-2, Math.round(xOf(from)));
	const right = Math.min(stage.width + 2, Math.round(xOf(to)));
	context.fillStyle = colour;
	context.fillRect(left, 22, right - left + 1, 2);
	paintBadge(context, to > from ? duration(to - from) : moment(from), (left + right) / 2, colour);
}

export function paintRuler(): void {
	const context = freshContext(ruler, theme.raised);
	context.font = theme.font;
	const selected = selectedStretch();
	const brackets = selected ? [...state.marks, selected] : state.marks;
	const { step, times } = ticks(state.view);
	for (const time of times) {
		const x = Math.round(xOf(time));
		context.fillStyle = theme.line;
		context.fillRect(x, 6, 1, 18);
		context.fillStyle = theme.dim;
		const label = moment(time, step, state.view.to);
		const { width } = context.measureText(label);
		if (!brackets.some((bracket) => isUnderBadge(x + 5, width, bracket))) context.fillText(label, x + 5, 13);
	}
	context.fillStyle = theme.trigger;
	for (const hit of hits()) {
		const x = Math.round(xOf(hit.time_ns)) + 0.5;
		context.fill(new Path2D(`M${clamp(x, -9, stage.width + 9)} 24 l-5 -6 h10 z`));
	}
	for (const mark of state.marks) paintBracket(context, mark, theme.dim);
	if (selected) paintBracket(context, selected, theme.accent);
}

const activity = document.createElement("canvas");
let activityKey = "";

/** The bars of the overview, which change only with its size and the theme. */
function activityPicture(): HTMLCanvasElement {
	const { width, height } = overview;
	const key = `${width} ${height} ${theme.graph}`;
	if (key === activityKey) return activity;
	activityKey = key;
	activity.width = width;
	activity.height = height;
	const pen = activity.getContext("2d") as CanvasRenderingContext2D;
	pen.fillStyle = css(theme.graph);
	const most = Math.max(1, ...trace.activity);
	// The server's parts are a whole number of nanoseconds wide.
	const partNs = Math.floor((trace.duration_ns - trace.start_ns) / trace.activity.length) + 1;
	const part = (partNs / traceLength()) * width;
	for (const [i, value] of trace.activity.entries()) {
		const x = Math.round(i * part);
		const bar = Math.round((0.06 + 0.8 * Math.sqrt(value / most)) * height);
		if (value) pen.fillRect(x, height - bar, Math.round((i + 1) * part) - x || 1, bar);
	}
	return activity;
}

export function paintOverview(): void {
	const context = freshContext(overview, theme.raised);
	const height = overview.clientHeight;
	const at = (ns: number): number => ((ns - trace.start_ns) / traceLength()) * stage.width;
	context.globalAlpha = 0.75;
	if (overview.width) context.drawImage(activityPicture(), 0, 0, overview.clientWidth, height);
	const left = Math.min(Math.round(at(state.view.from)), stage.width - 3);
	const right = Math.max(Math.round(at(state.view.to)), left + 3);
	context.fillStyle = theme.raised;
	context.globalAlpha = 0.65;
	context.fillRect(0, 0, left, height);
	context.fillRect(right, 0, stage.width - right, height);
	context.globalAlpha = 1;
	context.fillStyle = theme.trigger;
	for (const { time_ns, duration_ns } of hits())
		context.fillRect(at(time_ns), 0, Math.max(3, at(time_ns + (Number(duration_ns) || 0)) - at(time_ns)), 4);
	context.strokeStyle = context.fillStyle = theme.accent;
	context.strokeRect(left + 0.5, 0.5, right - left - 1, height - 1);
	for (const x of [left - 1, right - 3]) context.fillRect(x, height / 2 - 8, 4, 16);
}

/** Dragging moves the view or one of its edges, or outside it draws a new one. */
export function startOverview(): void {
	const timeOf = (event: PointerEvent): number =>
		trace.start_ns +
		clamp((event.clientX - overview.getBoundingClientRect().left) / stage.width, 0, 1) * traceLength();
	const partAt = (event: PointerEvent): "from" | "to" | "inside" | "outside" => {
		const { from, to } = state.view;
		const time = timeOf(event);
		const reach = (6 / stage.width) * traceLength();
		if (to - from > 3 * reach && Math.abs(time - from) < reach) return "from";
		if (to - from > 3 * reach && Math.abs(time - to) < reach) return "to";
		return to - from < traceLength() && time > from - reach && time < to + reach ? "inside" : "outside";
	};
	overview.addEventListener("pointermove", (event) => {
		const cursors = { from: "ew-resize", to: "ew-resize", inside: "grab", outside: "crosshair" };
		if (!event.buttons) overview.style.cursor = cursors[partAt(event)];
	});
	overview.addEventListener("pointerdown", (down) => {
		const { from, to } = state.view;
		const start = timeOf(down);
		const part = partAt(down);
		const anchor = part === "from" ? to : part === "to" ? from : start;
		drag(
			down,
			(event) => {
				const time = timeOf(event);
				if (part === "inside") show(from + time - start, to + time - start);
				else show(Math.min(anchor, time), Math.max(anchor, time));
			},
			(dragged) => dragged || show(start - (to - from) / 2, start + (to - from) / 2),
		);
	});
	overview.addEventListener("dblclick", showAll);
}
