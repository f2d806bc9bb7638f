// The names beside the lanes. Only those on the screen exist as elements.
import { button, byId, el, titled } from "./dom";
import { count } from "./format";
import { type Lane, USUAL_DEPTH } from "./lanes";
import { topOf } from "./stage";
import { flipped, state, update } from "./state";

const gutter = byId("gutter");
let labels = new Map<Lane, HTMLElement>();

function toggle(key: string): void {
	update({ toggled: flipped(state.toggled, key) });
}

function pinButton(thread: number): HTMLElement {
	const pinned = state.pinned.includes(thread);
	const pin = button(pinned ? ".pin.on" : ".pin", null, () =>
		update({ pinned: flipped(state.pinned, thread) }),
	);
	return titled(pin, pinned ? "Unpin" : "Pin to the top");
}

function depthButton(lane: Lane, depth: number): HTMLElement {
	const key = `d${lane.thread}`;
	const label = state.toggled.includes(key)
		? `Show ${USUAL_DEPTH} levels`
		: `Show all ${count(depth)} levels`;
	return button(".link.deeper", label, () => toggle(key));
}

function makeLabel(lane: Lane): HTMLElement {
	const name = el(
		"div.name",
		el(lane.open === null ? "span.caret" : lane.open ? "span.caret.open" : "span.caret.closed"),
		titled(el("span.title", lane.title), `${lane.title} ${lane.detail}`),
		el("span.detail", lane.detail),
		lane.thread !== null && pinButton(lane.thread),
	);
	if (lane.open !== null) {
		name.classList.add("folds");
		name.addEventListener("click", () => toggle(lane.key));
	}
	const label = el(
		lane.heading ? "div.lane.heading" : "div.lane",
		el("div.head", name, lane.depth !== null && depthButton(lane, lane.depth)),
	);
	label.classList.toggle("sticky", lane.sticky);
	label.style.height = `${lane.height}px`;
	return label;
}

export function placeLabels(lanes: Lane[]): void {
	const kept = new Map<Lane, HTMLElement>();
	for (const lane of lanes) {
		const label = labels.get(lane) ?? gutter.appendChild(makeLabel(lane));
		const top = `${topOf(lane)}px`;
		if (label.style.top !== top) {
			label.style.top = top;
			// The name of a tall lane stays in sight.
			label.style.paddingTop = `${Math.max(0, Math.min(-topOf(lane), lane.height - 44))}px`;
		}
		label.classList.toggle("lit", lane.thread !== null && lane.thread === state.litThread);
		kept.set(lane, label);
	}
	for (const [lane, label] of labels) if (!kept.has(lane)) label.remove();
	labels = kept;
}
