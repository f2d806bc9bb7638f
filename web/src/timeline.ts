// Draws a frame of the timeline whenever something has changed.
import { paintOverview, paintRuler, ticks } from "./axis";
import { byId, clamp, freshContext } from "./dom";
import { duration } from "./format";
import { beginFrame, device, frame, OPAQUE, showFrame, stretch } from "./frame";
import { veilsOf } from "./gaps";
import { placeLabels } from "./gutter";
import { paintLabels } from "./labels";
import type { Lane } from "./lanes";
import { paintPart } from "./paint";
import {
	arrange,
	canvas,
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
import { type Rgb, theme } from "./theme";
import { hits, type Span, type Track, trace } from "./trace";
import { paintWakeups, wantWakeups } from "./wakeups";

let hovered: Span | null = null;
let pending = 0;

export function setHovered(span: Span | null): void {
	if (span?.row !== hovered?.row || span?.index !== hovered?.index) redraw();
	hovered = span;
}

function edges({ from, to }: Stretch): [number, number] {
	const [left, right] = [from, to].map((ns) => Math.floor(clamp(xOf(ns), -9, stage.width + 9)));
	return [left, Math.max(1, right - left)];
}

function plainLine(colour: Rgb): Int32Array {
	return new Int32Array(frame.width).fill(colour | OPAQUE);
}

/** Paints the lanes on a part of the canvas, and the gaps that lie across all of them. */
function paintLanes(
	context: CanvasRenderingContext2D,
	lanes: Lane[],
	across: Track[],
	top: number,
	bottom: number,
): void {
	if (top >= bottom) return;
	beginFrame(canvas, top, bottom);
	const { pixels } = theme;
	const [ground, raised, grid, border] = [pixels.surface, pixels.raised, pixels.grid, pixels.line].map(
		plainLine,
	);
	for (const time of ticks(state.view).times) ground[device(xOf(time))] = grid[0];
	const shared = veilsOf(across);
	let end = top;
	for (const lane of lanes) {
		const veils = [...veilsOf(lane.gaps), ...shared];
		paintPart(topOf(lane), lane.height, visibleLines(lane), lane.heading ? raised : ground, veils);
		end = topOf(lane) + lane.height;
		stretch(lane.heading ? border : grid, end - 1, 1);
	}
	paintPart(end, bottom - end, [], ground, shared);
	if (lanes[0]?.sticky) stretch(plainLine(pixels.accent), bottom - 1, 1);
	showFrame(context);
	for (const line of lanes.flatMap(visibleLines)) paintLabels(context, line);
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

function paintEdges(context: CanvasRenderingContext2D, part: Stretch, colour: string): void {
	const [left, width] = edges(part);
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
	pending = 0;
	measure();
	const lanes = visibleLanes();
	const everywhere = trace.tracks.filter(
		(track) => track.kind === "gaps" && track.thread === null && track.cpu === null,
	);
	const shown = [...everywhere, ...lanes.flatMap(visibleLines), ...lanes.flatMap((lane) => lane.gaps)];
	const complete = wantStrips([...new Set(shown.map(({ row }) => row))], state.view, stage.width, redraw);
	wantWakeups(redraw);

	const context = freshContext(canvas);
	context.font = theme.font;
	const pinned = lanes.filter((lane) => lane.sticky);
	const covered = pinned.reduce((sum, lane) => sum + lane.height, 0);
	paintLanes(
		context,
		lanes.filter((lane) => !lane.sticky),
		everywhere,
		covered,
		stage.height,
	);
	paintLanes(context, pinned, everywhere, 0, covered);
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
	if (!pending) pending = requestAnimationFrame(paint);
}

export function startTimeline(): void {
	const rearrange = (): void => {
		arrange();
		// The ruler and the overview line up with the canvas, which a scroll bar narrows.
		byId("top").style.paddingRight = `${scroller.offsetWidth - scroller.clientWidth}px`;
		redraw();
	};
	watch(["filter", "pinned", "toggled"], rearrange);
	watch(["view", "area", "selection", "marks", "litThread", "search", "dark"], redraw);
	scroller.addEventListener("scroll", redraw);
	new ResizeObserver(rearrange).observe(scroller);
	rearrange();
}
