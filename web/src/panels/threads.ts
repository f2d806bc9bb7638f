// The scheduler's report for the range: the threads, how busy the CPUs were, and for a chosen
// thread who ran while it waited.
import { get, type Parameters } from "../api";
import { button, type Child, el, fill } from "../dom";
import { scopeParameters } from "../filter";
import { count, counted, duration, percent } from "../format";
import { goToThread } from "../navigate";
import { state, update } from "../state";
import { css, theme, tintOf } from "../theme";
import { threadLabel } from "../trace";
import {
	type Column,
	column,
	empty,
	exact,
	figure,
	later,
	meter,
	type Order,
	type Panel,
	table,
} from "./parts";

interface Named {
	tid: number;
	name: string;
}

interface ThreadRow extends Named {
	run_ns: number;
	wait_ns: number;
	sleep_ns: number;
	/** The part of that before the thread began or after it ended. */
	absent_ns: number;
	unknown_ns: number;
	wakeups: number;
	migrations: number;
	wakeup_latency?: { max_ns: number } | null;
}

interface Report {
	threads: ThreadRow[];
	scheduler?: { partial: boolean };
	cpus?: { cpu: number; busy_ns: number; idle_ns: number }[];
	utilisation?: {
		fraction: number | null;
		idle_while_overloaded: { wall_ns: number; per_cpu_ns: number; per_thread_ns: number };
	} | null;
	wakers?: { waker: Named | null; woken: Named; count: number }[];
	antagonists?: { wait_ns: number; threads: (Named & { ns: number })[] };
}

const MOST_LISTED = 20;
const order: Order = { name: "run_ns", descending: true };
const of = (title: string, name: keyof ThreadRow) => column<ThreadRow>(title, name);

function statesMeter(row: ThreadRow): HTMLElement {
	const all = row.run_ns + row.wait_ns + row.sleep_ns + row.unknown_ns || 1;
	return meter([row.run_ns, row.wait_ns].map((ns, i) => [ns / all, css(theme.states[i + 1])]));
}

const COLUMNS: Column<ThreadRow>[] = [
	of("Thread", "name"),
	{ ...of("Id", "tid"), content: (row) => [`${row.tid}`] },
	{
		title: "Runnable",
		name: "runnable_ns",
		value: (row) => row.run_ns + row.wait_ns,
		content: (row) => [statesMeter(row)],
	},
	of("Running", "run_ns"),
	of("Waiting", "wait_ns"),
	{ title: "Sleeping", name: "asleep_ns", value: (row) => row.sleep_ns - row.absent_ns },
	of("Unknown", "unknown_ns"),
	of("Wakeups", "wakeups"),
	of("Migrations", "migrations"),
	{ title: "Worst wakeup", name: "latency_ns", value: (row) => row.wakeup_latency?.max_ns || null },
];

function threadLink(thread: Named): HTMLElement {
	return button(".link", threadLabel(thread), () => goToThread(thread.tid));
}

function utilisation({ utilisation, cpus = [] }: Report): Child[] {
	const hint = el("p.dim", "Click a thread to see who delayed it and who woke it.");
	if (typeof utilisation?.fraction !== "number")
		return [
			el("h2", "Utilisation"),
			el("p.dim", "Unknown: the trace does not have all that ran on the CPUs."),
			hint,
		];
	const idle = utilisation.idle_while_overloaded;
	const perCpu = cpus.map(({ cpu, busy_ns, idle_ns }) => {
		const share = busy_ns / (busy_ns + idle_ns || 1);
		return el("div", `CPU ${cpu} `, el("span.dim", percent(share)), meter([[share, css(theme.states[1])]]));
	});
	return [
		el("h2", "Utilisation"),
		el(
			"div.figures",
			figure(
				`of ${counted(cpus.length, "CPU")}`,
				"fraction",
				utilisation.fraction,
				percent(utilisation.fraction),
			),
		),
		el("div.cpus", ...perCpu),
		el("h2", "Idle while threads waited elsewhere"),
		el(
			"div.figures",
			figure("Wall time", "wall_ns", idle.wall_ns),
			figure("Per CPU", "per_cpu_ns", idle.per_cpu_ns),
			figure("Per thread", "per_thread_ns", idle.per_thread_ns),
		),
		hint,
	];
}

async function antagonists(thread: ThreadRow, range: Parameters, signal: AbortSignal): Promise<Child[]> {
	const report = await get<Report>("threads", { ...range, antagonists: thread.tid }, signal);
	const others = report.antagonists?.threads ?? [];
	const wakers = (report.wakers ?? []).filter((pair) => pair.woken.tid === thread.tid);
	const none = report.scheduler?.partial
		? "None of the threads here. The trace has only some threads' switches."
		: "Nobody.";
	return [
		el("h2", "Ran while it waited ", el("span.verbatim", duration(thread.wait_ns))),
		!others.length && el("p.dim", none),
		...others
			.slice(0, MOST_LISTED)
			.map((other) =>
				el(
					"div.cause.antagonist",
					exact(el("b", duration(other.ns)), "antagonist_ns", other.ns),
					el(
						"div",
						threadLink(other),
						meter([[other.ns / (thread.wait_ns || 1), css(tintOf(`${other.tid}`))]]),
					),
				),
			),
		others.length > MOST_LISTED && el("p.dim", `and ${count(others.length - MOST_LISTED)} more`),
		wakers.length > 0 && el("h2", "Woken by"),
		...wakers
			.slice(0, MOST_LISTED)
			.map((pair) =>
				el(
					"div.cause",
					el("b", `${count(pair.count)}×`),
					el("div", pair.waker ? threadLink(pair.waker) : "An interrupt, or unknown"),
				),
			),
	];
}

export const threadsPanel: Panel = {
	name: "threads",
	title: "Threads",
	ranged: true,
	key: scopeParameters,
	async build(signal) {
		const range = scopeParameters();
		const report = await get<Report>("threads", range, signal);
		if (!report.scheduler) return empty("This trace has no thread states.");
		const isChosen = (thread: ThreadRow): boolean => thread.tid === state.chosenTid;
		const details = (): Child[] => {
			const thread = report.threads.find(isChosen);
			if (!thread) return utilisation(report);
			return [el("h3", threadLabel(thread)), later("div", ["Working…"], antagonists(thread, range, signal))];
		};
		const side = el("div.pane", ...details());
		const choose = (thread: ThreadRow, element: HTMLElement): void => {
			update({ chosenTid: isChosen(thread) ? null : thread.tid });
			element.parentElement?.querySelector(".chosen")?.classList.remove("chosen");
			element.classList.toggle("chosen", isChosen(thread));
			fill(side, ...details());
			if (isChosen(thread)) goToThread(thread.tid);
		};
		return el(
			"div.panes",
			el("div.pane.bare", table(report.threads, COLUMNS, order, choose, isChosen)),
			side,
		);
	},
};
