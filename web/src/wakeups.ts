// Arrows from each waker to the thread that it woke.
import { get, OneAtATime } from "./api";
import type { Lane } from "./lanes";
import { stage, topOf, xOf } from "./stage";
import { state, stretchParameters } from "./state";
import { theme } from "./theme";
import { hasStates, trackOf } from "./trace";

interface Wakeup {
	time_ns: number;
	waker: number;
	thread: number;
}

/** More than one for so many pixels would hide the calls. */
const PIXELS_PER_ARROW = 16;

const loader = new OneAtATime();
let wakeups: Wakeup[] = [];
let asked = "";

function selectedThread(): number | null {
	if (!state.selection) return null;
	const track = trackOf(state.selection.row);
	return track.kind === "running" ? state.selection.tag : track.thread;
}

/** With a selection, only those of its thread and its time are drawn. */
export function wantWakeups(loaded: () => void): void {
	const { view, selection } = state;
	const from = Math.max(view.from, selection?.start_ns ?? 0);
	const to = Math.max(from, Math.min(view.to, selection?.end_ns ?? view.to));
	const parameters = { ...stretchParameters({ from, to }), threads: selectedThread() ?? undefined };
	const key = JSON.stringify(parameters);
	if (key === asked || !hasStates()) return;
	asked = key;
	loader.run(async () => {
		const found = (await get<Wakeup[] | null>("wakeups", parameters)) ?? [];
		const drawn = found.length * PIXELS_PER_ARROW <= stage.width ? found : [];
		const changed = JSON.stringify(drawn) !== JSON.stringify(wakeups);
		wakeups = drawn;
		if (changed) loaded();
	});
}

export function paintWakeups(context: CanvasRenderingContext2D): void {
	if (!wakeups.length) return;
	const lanes = new Map<number | null, Lane>(stage.lanes.map((lane) => [lane.thread, lane]));
	const yOf = (lane: Lane): number => topOf(lane) + 3 + (lane.bands[0]?.lineHeight ?? 0) / 2;
	context.strokeStyle = context.fillStyle = theme.text;
	context.lineWidth = 1;
	for (const [i, wakeup] of wakeups.entries()) {
		const [waker, woken] = [lanes.get(wakeup.waker), lanes.get(wakeup.thread)];
		if (!waker || !woken) continue;
		const x = Math.round(xOf(wakeup.time_ns)) + 0.5;
		const [from, to] = [yOf(waker), yOf(woken)];
		if ([from, to].every((y) => y < 0 || y > stage.height)) continue;
		const crowded = [wakeups[i - 2], wakeups[i + 2]].some(
			(other) => other && Math.abs(xOf(other.time_ns) - x) < PIXELS_PER_ARROW,
		);
		context.globalAlpha = crowded ? 0.12 : 0.75;
		const head = Math.sign(to - from) * 7;
		context.stroke(new Path2D(`M${x} ${from} V${to - head}`));
		context.fill(new Path2D(`M${x} ${to} l-3.5 ${-head} h7 z M${x - 2.5} ${from} a2.5 2.5 0 1 0 0 -0.01 z`));
	}
	context.globalAlpha = 1;
}
