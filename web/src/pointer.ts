// The mouse on the timeline and the ruler.
import { get, OneAtATime, report } from "./api";
import { ruler } from "./axis";
import { caveats, lengthText, particulars } from "./describe";
import { clamp, drag, el, swatch, tooltip } from "./dom";
import { canvas, gapLines, laneAt, scroller, stage, timeAt, topOf, visibleLines } from "./stage";
import { fit, flipped, pan, select, show, state, update, watch, withinTrace, zoom } from "./state";
import { spanColour } from "./theme";
import { setHovered } from "./timeline";
import { type Span, spanName, trackOf } from "./trace";

/** Where the pointer is over the timeline, if it is. */
let resting: MouseEvent | null = null;
const hoverLoader = new OneAtATime();

function positionOf(event: MouseEvent): [number, number] {
	const box = canvas.getBoundingClientRect();
	return [event.clientX - box.left, event.clientY - box.top];
}

/** The time under the pointer, or in the middle of the view. */
export function pointerTime(): number {
	return timeAt(resting ? positionOf(resting)[0] : stage.width / 2);
}

async function spanAt(event: MouseEvent): Promise<Span | null> {
	const [x, y] = positionOf(event);
	const lane = laneAt(y);
	const lines = lane ? [...visibleLines(lane), ...gapLines(lane)] : [];
	// What is under the pointer wins over what is only near it.
	for (const line of lines.filter((candidate) => y >= candidate.y && y < candidate.y + candidate.height)) {
		for (const reach of [0.5, 4]) {
			const [from, to] = [x - reach, x + reach].map((edge) => Math.round(withinTrace(timeAt(edge))));
			const span = await get<Span | null>("pick", { row: line.row, from, to });
			if (span) return span;
		}
	}
	return null;
}

function showHover(event: MouseEvent | null, span: Span | null): void {
	setHovered(span);
	canvas.style.cursor = span ? "pointer" : "";
	if (!span) {
		tooltip(null);
		return;
	}
	const track = trackOf(span.row);
	tooltip(
		event,
		el(
			"div",
			swatch(spanColour(track, span.tag)),
			track.kind !== "instants" && el("b", lengthText(span)),
			spanName(track, span.tag),
		),
		...particulars(span).map(([name, value]) => el("div.dim", `${name} ${value}`)),
		...caveats(span).map((text) => el("div.dim", text)),
	);
}

function hover(event: MouseEvent | null): void {
	resting = event;
	if (!event || event.buttons) showHover(null, null);
	else
		hoverLoader.run(async () => {
			const span = await spanAt(event);
			if (resting && !resting.buttons) showHover(resting, span);
		});
}

function threadsBetween(top: number, bottom: number): number[] | null {
	const lanes = stage.lanes.filter((lane) => topOf(lane) <= bottom && topOf(lane) + lane.height > top);
	const threads = lanes.flatMap((lane) => lane.thread ?? []);
	return threads.length && !lanes.some((lane) => lane.key.startsWith("c")) ? threads : null;
}

function dragArea(down: PointerEvent, event: PointerEvent, allThreads: boolean): void {
	const [[x0, y0], [x1, y1]] = [positionOf(down), positionOf(event)];
	const [from, to] = [Math.min(x0, x1), Math.max(x0, x1)].map((x) =>
		Math.round(timeAt(clamp(x, 0, stage.width))),
	);
	const threads = allThreads ? null : threadsBetween(Math.min(y0, y1), Math.max(y0, y1));
	update({
		area: { from, to, threads },
		selection: null,
		tab: state.tab === "selection" ? "functions" : state.tab,
	});
}

function click(event: MouseEvent): void {
	const lane = laneAt(positionOf(event)[1]);
	if (lane?.heading) update({ toggled: flipped(state.toggled, lane.key) });
	else spanAt(event).then(select, report);
}

function press(down: PointerEvent): void {
	const onRuler = down.currentTarget === ruler;
	if (down.button === 0 && !down.shiftKey && down.pointerType !== "touch") {
		drag(
			down,
			(event) => dragArea(down, event, onRuler),
			(dragged) => dragged || (onRuler ? select(null) : click(down)),
		);
	} else if (down.button < 2) {
		const { from, to } = state.view;
		const scroll = scroller.scrollTop;
		const follow = (event: PointerEvent): void => {
			const ns = ((down.clientX - event.clientX) / stage.width) * (to - from);
			show(from + ns, to + ns);
			scroller.scrollTop = scroll + down.clientY - event.clientY;
		};
		down.preventDefault();
		drag(down, follow, (dragged) => dragged || onRuler || click(down));
	}
}

function wheel(event: WheelEvent): void {
	const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
	const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
	if (event.ctrlKey || event.metaKey || event.currentTarget === ruler)
		zoom(Math.exp(clamp(event.deltaY * unit, -40, 40) * 0.008), timeAt(positionOf(event)[0]));
	else if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY))
		pan(((sideways * unit) / stage.width) * (state.view.to - state.view.from));
	else return;
	event.preventDefault();
}

export function startPointer(): void {
	for (const target of [canvas, ruler]) {
		target.addEventListener("pointerdown", press);
		target.addEventListener("wheel", wheel, { passive: false });
	}
	canvas.addEventListener("pointermove", hover);
	canvas.addEventListener("pointerleave", () => hover(null));
	canvas.addEventListener("dblclick", (event) =>
		spanAt(event).then((span) => span && fit(span.start_ns, span.end_ns), report),
	);
	scroller.addEventListener("scroll", () => showHover(null, null));
	watch(["view"], () => showHover(null, null));
}
