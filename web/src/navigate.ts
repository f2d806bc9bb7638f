// Going to a span: by search, by a step from the selected one, or from trigger to trigger.
import { get, Latest, type Parameters, report } from "./api";
import { byId, toast } from "./dom";
import { filteredThreads } from "./filter";
import { count } from "./format";
import { revealRow } from "./stage";
import { fit, pan, select, show, state, update, watch } from "./state";
import { type Hit, hitNumber, hits, isSchedulerOnly, type Span, snapshots, trace } from "./trace";

interface Match {
	count: number;
	rank: number;
	span: Span;
}

/** Selects the span, and moves the view no more than it takes to see it well. A range that it lies in stays. */
export function goTo(span: Span): void {
	const { from, to } = state.view;
	const length = span.end_ns - span.start_ns;
	if (length > 0 && length < (to - from) / 200) show(span.start_ns - 4 * length, span.end_ns + 4 * length);
	else if (length > to - from) fit(span.start_ns, span.end_ns);
	else if (span.start_ns < from || span.end_ns > to) pan((span.start_ns + span.end_ns - from - to) / 2);
	const { area } = state;
	select(span, area && span.start_ns <= area.to && span.end_ns >= area.from ? area : null);
	revealRow(span.row);
}

/** Scrolls to the thread's lane, and lights up its name. */
export function goToThread(tid: number): void {
	const thread = trace.threads.findIndex((candidate) => candidate.tid === tid);
	const track = trace.tracks.find((candidate) => candidate.thread === thread);
	if (!track) {
		toast(`Thread ${tid} has no lane in this trace.`);
		return;
	}
	update({ litThread: thread });
	revealRow(track.row);
}

const searches = new Latest();

export function step(direction: "previous" | "next" | "caller" | "callee"): void {
	if (!state.selection) return;
	const { row, index } = state.selection;
	get<Span | null>("span", { row, index, step: direction }, searches.next()).then(
		(span) => span && goTo(span),
		report,
	);
}

/** `what` has the `text` of a name or a `function`, and may narrow the range. */
export async function find(what: Parameters, go: "next" | "previous" | "slowest"): Promise<Match | null> {
	const { selection } = state;
	const place = selection
		? { row: selection.row, index: selection.index }
		: { time: Math.floor(state.view.from) };
	const parameters = { go, threads: filteredThreads()?.join(","), ...place, ...what };
	const match = await get<Match | null>("search", parameters, searches.next());
	if (match) goTo(match.span);
	return match;
}

export function startSearch(): void {
	const input = byId<HTMLInputElement>("search");
	const output = byId("matches");
	input.ariaLabel = isSchedulerOnly() ? "Find a thread" : "Find a function";
	input.placeholder = `${input.ariaLabel}  /`;
	const go = (goal: "next" | "previous" | "slowest"): void => {
		const { search, filter } = state;
		if (!search) input.focus();
		else
			find({ text: search }, goal).then((match) => {
				if (search !== state.search || filter !== state.filter) return;
				output.textContent = match ? `${count(match.rank)} of ${count(match.count)}` : "no match";
			}, report);
	};
	input.addEventListener("input", () => update({ search: input.value }));
	input.addEventListener("keydown", (event) => {
		if (event.key === "Enter")
			go(event.ctrlKey || event.metaKey ? "slowest" : event.shiftKey ? "previous" : "next");
	});
	for (const goal of ["next", "previous", "slowest"] as const)
		byId(`find-${goal}`).addEventListener("click", () => go(goal));
	watch(["search", "filter"], () => {
		input.value = state.search;
		output.textContent = "";
	});
}

async function showHit(hit: Hit): Promise<void> {
	const from = hit.time_ns;
	const length = Number(hit.duration_ns) || 0;
	const thread = trace.threads.findIndex((candidate) => candidate.tid === hit.tid);
	const span = await get<Span | null>("trigger", { hit: hitNumber(hit) }, searches.next());
	const snapshot = snapshots().find((candidate) => candidate.from_ns <= from && from <= candidate.to_ns);
	if (length) fit(from, from + length);
	else show(snapshot?.from_ns ?? trace.start_ns, snapshot?.to_ns ?? trace.duration_ns);
	if (span) select(span);
	else if (length)
		update({ selection: null, area: { from, to: from + length, threads: null }, tab: "selection" });
	const row = span?.row ?? trace.tracks.find((track) => track.thread === thread)?.row;
	if (row !== undefined) revealRow(row);
}

/** The places to step between: every trigger, and every snapshot that has none. */
export function stops(): { time: number; name: string; visit: () => Promise<void> | void }[] {
	const bare = snapshots().filter(
		({ from_ns, to_ns }, _, all) =>
			all.length > 1 &&
			to_ns > from_ns &&
			!hits().some((hit) => hit.time_ns <= to_ns && hit.time_ns + (hit.duration_ns ?? 0) >= from_ns),
	);
	return [
		...hits().map((hit) => ({ time: hit.time_ns, name: "Trigger", visit: () => showHit(hit) })),
		...bare.map(({ from_ns, to_ns }) => ({
			time: from_ns,
			name: "Snapshot",
			visit: () => show(from_ns, to_ns),
		})),
	].sort((a, b) => a.time - b.time);
}

function labelStepper(): void {
	const all = stops();
	const { stop } = state;
	byId("stepper").hidden = !all.length;
	byId("step-back").hidden = byId("step-on").hidden = all.length < 2;
	if (all.length)
		byId("step-here").textContent = all[stop].name + (all.length > 1 ? ` ${stop + 1} of ${all.length}` : "");
}

/** With 0, shows the current one again. */
export async function stepSnapshot(by: number): Promise<void> {
	const all = stops();
	if (!all.length) return;
	update({ stop: (state.stop + by + all.length) % all.length });
	await Promise.resolve(all[state.stop].visit()).catch(report);
}

export function startStepper(): void {
	byId("step-back").addEventListener("click", () => stepSnapshot(-1));
	byId("step-here").addEventListener("click", () => stepSnapshot(0));
	byId("step-on").addEventListener("click", () => stepSnapshot(1));
	watch(["stop"], labelStepper);
	labelStepper();
}
