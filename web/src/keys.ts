// The keyboard, as Perfetto has it, and the dialog that lists it.
import { byId, el, fill } from "./dom";
import { toggleDrawer } from "./drawer";
import { step, stepSnapshot } from "./navigate";
import { pointerTime } from "./pointer";
import { fit, pan, select, selectedStretch, showAll, state, traceEnd, update, zoom } from "./state";
import { trace } from "./trace";

const HELP: [string, [string, string][]][] = [
	[
		"Move",
		[
			["W S", "Zoom in and out"],
			["A D", "Pan"],
			["Ctrl+wheel", "Zoom at the pointer"],
			["Shift+drag", "Pan and scroll"],
			["F", "Centre the selection; again, fit it"],
			["Double-click", "Fit a call"],
			["0", "Show the whole trace"],
			["T", "Go to the trigger"],
			["P N", "Previous and next snapshot"],
		],
	],
	[
		"Select",
		[
			["Click", "Select a call or event"],
			["Drag", "Select a range; on the ruler, of all threads"],
			[", .", "Previous and next in the row"],
			["↑ ↓", "Caller and first callee"],
			["R", "Turn the selection into a range"],
			["Ctrl+A", "Select everything"],
			["M Shift+M", "Mark the selection; keep the mark"],
			["Esc", "Clear the selection, then the marks"],
		],
	],
	[
		"Find",
		[
			["/", "Find by name"],
			["Enter Shift+Enter", "Next and previous match"],
			["Ctrl+Enter", "Slowest match"],
			["Ctrl+P", "Filter threads"],
			["Q", "Show or hide the panels"],
			["?", "This list"],
		],
	],
];

const help = byId<HTMLDialogElement>("help");

function showHelp(): void {
	if (!help.open) help.showModal();
}

function focusOn(id: string): void {
	byId<HTMLInputElement>(id).focus();
	byId<HTMLInputElement>(id).select();
}

function centreOrFit(): void {
	const stretch = selectedStretch();
	if (!stretch) return;
	const before = state.view;
	pan((stretch.from + stretch.to - before.from - before.to) / 2);
	if (Math.abs(state.view.from - before.from) < (before.to - before.from) / 500)
		fit(stretch.from, stretch.to);
}

function mark(kept: boolean): void {
	const stretch = selectedStretch();
	if (!stretch) return;
	const { from, to } = stretch;
	const same = state.marks.find((other) => other.from === from && other.to === to);
	const others = state.marks.filter((other) => other !== same && (other.kept || kept));
	update({ marks: same?.kept === kept ? others : [...others, { from, to, kept }] });
}

function selectRange(from: number, to: number): void {
	update({
		area: { from, to, threads: null },
		selection: null,
		tab: state.tab === "selection" ? "functions" : state.tab,
	});
}

const ACTIONS = new Map<string, () => void>([
	["f", centreOrFit],
	["0", showAll],
	["t", () => stepSnapshot(0)],
	["p", () => stepSnapshot(-1)],
	["n", () => stepSnapshot(1)],
	[",", () => step("previous")],
	[".", () => step("next")],
	["ArrowLeft", () => step("previous")],
	["ArrowRight", () => step("next")],
	["ArrowUp", () => step("caller")],
	["ArrowDown", () => step("callee")],
	["r", () => state.selection && selectRange(state.selection.start_ns, state.selection.end_ns)],
	["Ctrl+a", () => selectRange(trace.start_ns, traceEnd())],
	["m", () => mark(false)],
	["M", () => mark(true)],
	["Escape", () => (selectedStretch() ? select(null) : update({ marks: [] }))],
	["/", () => focusOn("search")],
	["Ctrl+p", () => focusOn("filter")],
	["q", toggleDrawer],
	["?", showHelp],
]);

/** By the key's position, so that they lie alike on every layout. Each moves for so many seconds. */
const MOVES = new Map<string, (seconds: number) => void>([
	["KeyW", (seconds) => zoom(Math.exp(-3.5 * seconds), pointerTime())],
	["KeyS", (seconds) => zoom(Math.exp(3.5 * seconds), pointerTime())],
	["KeyA", (seconds) => pan(-seconds * (state.view.to - state.view.from))],
	["KeyD", (seconds) => pan(seconds * (state.view.to - state.view.from))],
]);

const held = new Set<string>();
let moving = false;

function keepMoving(before: number): void {
	moving = held.size > 0;
	if (!moving) return;
	requestAnimationFrame((now) => {
		for (const code of held) MOVES.get(code)?.(Math.min(0.05, Math.max(0, now - before) / 1000));
		keepMoving(now);
	});
}

function keyDown(event: KeyboardEvent): void {
	const control = event.ctrlKey || event.metaKey;
	const chord = control ? `Ctrl+${event.key}` : event.key;
	if (event.target instanceof HTMLInputElement && chord !== "Ctrl+p") {
		if (event.key === "Escape") event.target.blur();
		return;
	}
	if (help.open || event.altKey) return;
	const move = control ? undefined : MOVES.get(event.code);
	const action = ACTIONS.get(chord);
	if (move && !held.has(event.code)) {
		move(0.03);
		held.add(event.code);
		if (!moving) keepMoving(performance.now());
	} else if (!move && action && (state.selection || !event.key.startsWith("Arrow"))) {
		event.preventDefault();
		action();
	}
}

export function startKeys(): void {
	addEventListener("keydown", keyDown);
	addEventListener("keyup", (event) => held.delete(event.code));
	addEventListener("blur", () => held.clear());
	const entry = ([keys, meaning]: [string, string]): HTMLElement[] => [
		el("dt", ...keys.split(" ").map((key) => el("kbd", key))),
		el("dd", meaning),
	];
	fill(
		help,
		el(
			"div.columns",
			...HELP.map(([title, keys]) => el("section", el("h2", title), el("dl", ...keys.flatMap(entry)))),
		),
	);
	help.addEventListener("click", () => help.close());
	byId("show-help").addEventListener("click", showHelp);
}
