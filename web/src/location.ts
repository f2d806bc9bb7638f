// Keeps the state in the URL's fragment, so that a reload or a copied link shows the same.
import { get } from "./api";
import { rebuildPanel } from "./drawer";
import { stops } from "./navigate";
import { arrange, revealRow, scroller } from "./stage";
import { type State, show, state, traceEnd, update, watch, withinTrace } from "./state";
import { type Span, trace } from "./trace";

function fragment(): string {
	const { view, area, selection, marks } = state;
	const temporary = marks.findIndex((mark) => !mark.kept);
	const scroll = Math.round(scroller.scrollTop);
	const fields: Record<string, string | undefined> = {
		view: `${Math.floor(view.from)}-${Math.ceil(view.to)}`,
		span: selection ? `${selection.row}-${selection.index}` : undefined,
		area: area ? `${area.from}-${area.to}` : undefined,
		threads: area?.threads?.join("-"),
		marks: marks.map((mark) => `${mark.from}-${mark.to}`).join("-"),
		temporary: temporary < 0 ? undefined : `${temporary}`,
		stop: stops().length > 1 ? `${state.stop}` : undefined,
		scroll: scroll || selection ? `${scroll}` : undefined,
		lit: state.litThread?.toString(),
		pin: state.pinned.join("-"),
		toggle: state.toggled.join("-"),
		find: state.search,
		filter: state.filter,
		tab: state.tab,
		panels: state.panelsHidden ? "hidden" : undefined,
		chosen: state.chosenTid?.toString(),
		flame: state.flamePath.join("-"),
	};
	const present = Object.entries(fields).filter((field): field is [string, string] => !!field[1]);
	return `#${new URLSearchParams(present)}`;
}

/** Returns false if the URL names no view. What does not fit this trace is passed over. */
export async function restoreLocation(): Promise<boolean> {
	const fields = new URLSearchParams(location.hash.slice(1));
	const words = (name: string): string[] => (fields.get(name) ?? "").split("-").filter(Boolean);
	const numbers = (name: string, most = traceEnd()): number[] =>
		words(name)
			.map(Number)
			.filter((value) => Number.isInteger(value) && value <= most);
	const [view, area, marks] = ["view", "area", "marks"].map((name) => numbers(name).map(withinTrace));
	const [threads, pinned] = ["threads", "pin"].map((name) => numbers(name, trace.threads.length - 1));
	const [row, index] = numbers("span", 2 ** 32);
	const [temporary] = numbers("temporary", marks.length);
	const firstStopInView = stops().findIndex(({ time }) => time >= view[0] && time <= view[1]);
	const changes: Partial<State> = {
		area:
			area[0] <= area[1] ? { from: area[0], to: area[1], threads: threads.length ? threads : null } : null,
		marks: marks.flatMap((to, i) => (i % 2 ? [{ from: marks[i - 1], to, kept: i >> 1 !== temporary }] : [])),
		stop: numbers("stop", stops().length - 1)[0] ?? Math.max(0, firstStopInView),
		litThread: numbers("lit", trace.threads.length - 1)[0] ?? null,
		pinned,
		toggled: words("toggle"),
		search: fields.get("find") ?? "",
		filter: fields.get("filter") ?? "",
		tab: fields.get("tab") ?? state.tab,
		panelsHidden: fields.get("panels") === "hidden",
		chosenTid: numbers("chosen", 2 ** 31)[0] ?? null,
		flamePath: numbers("flame", trace.functions.length - 1),
		selection:
			index === undefined ? null : await get<Span>("span", { row, index, step: "none" }).catch(() => null),
	};
	update(changes);
	const hasView = view[0] < view[1];
	show(hasView ? view[0] : trace.start_ns, hasView ? view[1] : traceEnd());
	return hasView;
}

/** Once the lanes are there. A URL that names no position shows its selection. */
export function restoreScroll(): void {
	const scroll = new URLSearchParams(location.hash.slice(1)).get("scroll");
	arrange();
	scroller.scrollTop = Number(scroll) || 0;
	if (scroll === null && state.selection) revealRow(state.selection.row);
}

export function keepLocation(): void {
	const write = (): void => history.replaceState(null, "", fragment());
	let timer = 0;
	const writeSoon = (): void => {
		// Browsers limit how often the history may change.
		clearTimeout(timer);
		timer = setTimeout(write, 150);
	};
	watch(Object.keys(state) as (keyof State)[], writeSoon);
	scroller.addEventListener("scroll", writeSoon);
	addEventListener("hashchange", async () => {
		clearTimeout(timer);
		await restoreLocation();
		restoreScroll();
		rebuildPanel();
	});
	write();
}
