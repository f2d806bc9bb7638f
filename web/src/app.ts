import { report } from "./api";
import { startOverview } from "./axis";
import { byId } from "./dom";
import { showTab, startDrawer } from "./drawer";
import { counted, duration } from "./format";
import { startKeys } from "./keys";
import { keepLocation, restoreLocation, restoreScroll } from "./location";
import { startSearch, startStepper, stepSnapshot } from "./navigate";
import { cautions } from "./panels/about";
import { startPerfetto } from "./perfetto";
import { startPointer } from "./pointer";
import { state, update, watch } from "./state";
import { startTheme } from "./theme";
import { startTimeline } from "./timeline";
import { bystanders, isSchedulerOnly, loadTrace, trace } from "./trace";

function startHeader(): void {
	document.title = `${trace.title} – rearview`;
	byId("title").textContent = trace.title;
	const calls = trace.calls ? [counted(trace.calls, "call")] : [];
	const samples = trace.samples ? [counted(trace.samples, "sample")] : [];
	const threads = counted(trace.threads.length - bystanders.size, "thread");
	byId("summary").textContent = [
		duration(trace.duration_ns - trace.start_ns),
		...calls,
		...samples,
		threads,
	].join(" · ");

	const warnings = byId("cautions");
	warnings.hidden = !cautions().length;
	warnings.textContent = counted(cautions().length, "warning");
	warnings.title = cautions().join("\n");
	warnings.addEventListener("click", () => showTab("about"));

	const filter = byId<HTMLInputElement>("filter");
	filter.addEventListener("input", () => update({ filter: filter.value }));
	watch(["filter"], () => {
		filter.value = state.filter;
	});
}

async function start(): Promise<void> {
	await loadTrace();
	state.tab = isSchedulerOnly() ? "threads" : "functions";
	startTheme();
	startHeader();
	startSearch();
	startStepper();
	startPerfetto();
	const restored = await restoreLocation();
	startTimeline();
	if (!restored) await stepSnapshot(0);
	startDrawer();
	if (restored) restoreScroll();
	startOverview();
	startPointer();
	startKeys();
	keepLocation();
}

start().catch(report);
