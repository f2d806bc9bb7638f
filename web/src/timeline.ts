// Draws a frame of the timeline whenever something has changed.
import { paintOverview, paintRuler, ticks } from "./axis";
import { byId, clamp, freshContext } from "./dom";
import { duration } from "./format";
import { placeLabels } from "./gutter";
import type { Lane } from "./lanes";
import { paintGaps, paintLines } from "./paint";
import {
	arrange,
	canvas,
	gapLines,
	type Line,
	lineOf,
	measure,
	scroller,
	stage,
	topOf,
	visibleLanes,
	visibleLines,
	xOf,
} from "./stage";
import { type Stretch, state, watch } from "./state";
import { wantStrips } from "./strips";
import { theme } from "./theme";
import { hits, type Span, trace } from "./trace";
import { paintWakeups, wantWakeups } from "./wakeups";

let hovered: Span | null = null;
let frame = 0;

export function setHovered(span: Span | null): void {
	if (span?.row !== hovered?.row || span?.index !== hovered?.index) redraw();
	hovered = span;
}

function edges({ from, to }: Stretch): [number, number] {
	const [left, right] = [from, to].map((ns) => Math.floor(clamp(xOf(ns), -9, stage.width + 9)));
	return [left, Math.max(1, right - left)];
}

function paintLanes(context: CanvasRenderingContext2D, lanes: Lane[]): void {
	if (!lanes.length) return;
	const top = topOf(lanes[0]);
	const last = lanes[lanes.length - 1];
	const height = last.sticky ? topOf(last) + last.height : stage.height - top;
	context.fillStyle = theme.surface;
	if (last.sticky) context.fillRect(0, top, stage.width, height);
	context.fillStyle = theme.grid;
	for (const time of ticks(state.view).times) context.fillRect(Math.round(xOf(time)), top, 1, height);
	for (const lane of lanes) {
		context.fillStyle = theme.raised;
		if (lane.heading) context.fillRect(0, topOf(lane), stage.width, lane.height);
		context.fillStyle = lane === last && lane.sticky ? theme.accent : lane.heading ? theme.line : theme.grid;
		context.fillRect(0, topOf(lane) + lane.height - 1, stage.width, 1);
	}
	paintLines(context, lanes.flatMap(visibleLines));
	for (const line of lanes.flatMap(gapLines)) paintGaps(context, line);
}

function paintOutline(context: CanvasRenderingContext2D, span: Span | null, lineWidth: number): void {
	const line = span && lineOf(span.row);
	if (!span || !line) return;
	const [left, width] = edges({ from: span.start_ns, to: span.end_ns });
	const spread = line.track.kind === "instants" ? 5 : 0;
	const inset = (lineWidth % 2) / 2;
	context.strokeStyle = theme.text;
	context.lineWidth = lineWidth;
	context.strokeRect(
		left - spread + inset,
		line.y + inset,
		width + 2 * spread - 1,
		line.height - 1 - 2 * inset,
	);
}

function paintEdges(context: CanvasRenderingContext2D, stretch: Stretch, colour: string): void {
	const [left, width] = edges(stretch);
	context.fillStyle = colour;
	context.fillRect(left, 0, 1, stage.height);
	if (width > 1) context.fillRect(left + width, 0, 1, stage.height);
}

function paintArea(context: CanvasRenderingContext2D, lanes: Lane[]): void {
	const { area } = state;
	if (!area) return;
	paintEdges(context, area, theme.accent);
	const [left, width] = edges(area);
	context.globalAlpha = 0.16;
	if (!area.threads) context.fillRect(left, 0, width, stage.height);
	for (const lane of lanes)
		if (area.threads?.includes(lane.thread ?? -1)) context.fillRect(left, topOf(lane), width, lane.height);
	context.globalAlpha = 1;
}

function paint(): void {
	frame = 0;
	measure();
	const lanes = visibleLanes();
	const everywhere: Line[] = trace.tracks
		.filter((track) => track.kind === "gaps" && track.thread === null && track.cpu === null)
		.map((track) => ({ row: track.row, track, y: 0, height: stage.height }));
	const lines = [...everywhere, ...lanes.flatMap(visibleLines), ...lanes.flatMap(gapLines)];
	const complete = wantStrips([...new Set(lines.map((line) => line.row))], state.view, stage.width, redraw);
	wantWakeups(redraw);

	const context = freshContext(canvas, theme.surface);
	context.font = theme.font;
	for (const sticky of [false, true])
		paintLanes(
			context,
			lanes.filter((lane) => lane.sticky === sticky),
		);
	for (const line of everywhere) paintGaps(context, line);
	context.globalAlpha = 0.6;
	for (const { time_ns, duration_ns } of hits())
		paintEdges(context, { from: time_ns, to: time_ns + (Number(duration_ns) || 0) }, theme.trigger);
	context.globalAlpha = 1;
	for (const mark of state.marks) paintEdges(context, mark, theme.dim);
	paintArea(context, lanes);
	paintOutline(context, hovered, 1);
	paintOutline(context, state.selection, 2);
	paintWakeups(context);
	paintRuler();
	paintOverview();
	placeLabels(lanes);
	const extent = `${duration(state.view.to - state.view.from)} in view`;
	if (byId("extent").textContent !== extent) byId("extent").textContent = extent;
	canvas.ariaBusy = `${!complete}`;
}

function redraw(): void {
	canvas.ariaBusy = "true";
	if (!frame) frame = requestAnimationFrame(paint);
}

export function startTimeline(): void {
	const rearrange = (): void => {
		arrange();
		// The ruler and the overview line up with the canvas, which a scroll bar narrows.
		byId("top").style.paddingRight = `${scroller.offsetWidth - scroller.clientWidth}px`;
		redraw();
	};
	watch(["filter", "pinned", "toggled"], rearrange);
	watch(["view", "area", "selection", "marks", "search", "dark"], redraw);
	scroller.addEventListener("scroll", redraw);
	new ResizeObserver(rearrange).observe(scroller);
	rearrange();
}
