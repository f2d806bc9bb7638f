// Hands the trace to Perfetto's UI in another tab, by postMessage: nothing is uploaded.
import { type Parameters, report, request } from "./api";
import { byId, toast } from "./dom";
import { scopeParameters } from "./filter";
import { count } from "./format";
import { trace } from "./trace";

/** Beyond this Perfetto runs out of memory. The server refuses more, too. */
const MOST_CALLS = 5_000_000;
const PING_MS = 100;
const PATIENCE_MS = 60_000;

function whenReady(tab: Window, origin: string): Promise<void> {
	return new Promise((resolve, reject) => {
		const deadline = Date.now() + PATIENCE_MS;
		const end = (settle: () => void): void => {
			clearInterval(timer);
			removeEventListener("message", listen);
			settle();
		};
		const listen = (event: MessageEvent): void => {
			if (event.source === tab && event.origin === origin && event.data === "PONG") end(resolve);
		};
		const timer = setInterval(() => {
			if (!tab.closed && Date.now() < deadline) tab.postMessage("PING", origin);
			else end(() => reject(new Error("Perfetto did not answer. Without a network, use --perfetto-dir.")));
		}, PING_MS);
		addEventListener("message", listen);
	});
}

async function handOver(): Promise<void> {
	const url = new URL(trace.has_perfetto ? "perfetto/" : "https://ui.perfetto.dev/", location.href);
	const range: Parameters = trace.calls > MOST_CALLS ? scopeParameters() : {};
	// A browser allows the new tab only at once after the click.
	const tab = open(url);
	if (!tab) return toast("The browser blocked the new tab.");
	const loading = request("trace.fxt", range).then((response) => response.arrayBuffer());
	loading.catch(() => tab.close());
	const [buffer] = await Promise.all([loading, whenReady(tab, url.origin)]);
	tab.postMessage({ perfetto: { buffer, title: trace.title, fileName: "trace.fxt" } }, url.origin, [buffer]);
}

export function startPerfetto(): void {
	const button = byId("perfetto");
	button.title =
		trace.calls > MOST_CALLS
			? `Hands over the range in view, since Perfetto holds only about ${count(MOST_CALLS)} calls`
			: "Hands over the whole trace, inside this browser";
	button.addEventListener("click", () => handOver().catch(report));
}
