// The tabs under the timeline, and when their panels are built.
import { isAbort, Latest, messageOf } from "./api";
import { button, byId, clamp, drag, fill } from "./dom";
import { scope } from "./filter";
import { counted, duration } from "./format";
import { aboutPanel } from "./panels/about";
import { flamePanel } from "./panels/flame";
import { functionsPanel } from "./panels/functions";
import { empty, type Panel } from "./panels/parts";
import { selectionPanel } from "./panels/selection";
import { threadsPanel } from "./panels/threads";
import { state, update, watch } from "./state";

const PANELS = [selectionPanel, functionsPanel, flamePanel, threadsPanel, aboutPanel];
/** A range must rest this long before it is summed up. */
const SETTLE_MS = 120;

const drawer = byId("drawer");
const holder = byId("panel");
const builds = new Latest();
let shownKey = "";
let timer = 0;

function currentPanel(): Panel {
	return PANELS.find((panel) => panel.name === state.tab) ?? functionsPanel;
}

function scopeText(): string {
	const { from, to, threads } = scope();
	return `${duration(to - from)} ${state.area ? "selected" : "in view"}${threads ? `, ${counted(threads.length, "thread")}` : ""}`;
}

async function build(panel: Panel, signal: AbortSignal): Promise<void> {
	const content = await panel
		.build(signal)
		.catch((error) => (isAbort(error) ? null : empty(messageOf(error))));
	if (signal.aborted) return;
	fill(holder, content);
	byId("scope").textContent = panel.ranged ? scopeText() : "";
	holder.ariaBusy = "false";
}

function refresh(): void {
	const panel = currentPanel();
	const key = JSON.stringify([panel.name, panel.key(), state.dark]);
	if (key === shownKey || state.panelsHidden) return;
	shownKey = key;
	const sameTab = holder.dataset.tab === panel.name;
	if (!sameTab) {
		holder.dataset.tab = panel.name;
		fill(holder, empty("Working…"));
		for (const [i, tab] of [...byId("tabs").children].entries()) tab.ariaSelected = `${PANELS[i] === panel}`;
	}
	if (holder.ariaBusy !== "true") holder.ariaBusy = "true";
	const signal = builds.next();
	clearTimeout(timer);
	timer = setTimeout(() => build(panel, signal), sameTab && panel.ranged ? SETTLE_MS : 0);
}

let height = "";

function fold(): void {
	drawer.style.height = drawer.classList.toggle("folded", state.panelsHidden) ? "" : height;
	refresh();
}

export function toggleDrawer(): void {
	update({ panelsHidden: !state.panelsHidden });
}

/** For when something that a panel changes in place was changed from outside. */
export function rebuildPanel(): void {
	shownKey = "";
	refresh();
}

export function showTab(tab: string): void {
	update({ tab, panelsHidden: false });
}

export function startDrawer(): void {
	const tabs = PANELS.map((panel) => button(".tab", panel.title, () => showTab(panel.name)));
	for (const tab of tabs) tab.setAttribute("role", "tab");
	fill(byId("tabs"), ...tabs);
	byId("fold").addEventListener("click", toggleDrawer);
	byId("grip").addEventListener("pointerdown", (down) =>
		drag(down, (event) => {
			height = `${clamp(100 - (100 * event.clientY) / innerHeight, 10, 80)}vh`;
			drawer.style.height = height;
		}),
	);
	watch(["tab", "view", "area", "selection", "filter", "search", "dark"], refresh);
	watch(["panelsHidden"], fold);
	fold();
}
