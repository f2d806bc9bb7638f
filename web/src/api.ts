// Requests to the server. docs/viewer.md describes the routes.
import { toast } from "./dom";

export type Parameters = Record<string, string | number | undefined>;

export async function request(
	path: string,
	parameters: Parameters = {},
	signal?: AbortSignal,
): Promise<Response> {
	const query = Object.entries(parameters)
		.filter(([, value]) => value !== undefined)
		.map(([name, value]) => `${name}=${encodeURIComponent(`${value}`).replace(/%2C/g, ",")}`);
	const response = await fetch(`${path}?${query.join("&")}`, { signal }).catch((error) => {
		throw signal?.aborted
			? error
			: new Error("rearview has stopped serving this trace. Run `rearview view` again.");
	});
	if (!response.ok) throw new Error(await response.text());
	return response;
}

export async function get<T>(route: string, parameters?: Parameters, signal?: AbortSignal): Promise<T> {
	return (await request(`api/${route}`, parameters, signal)).json();
}

export function isAbort(error: unknown): boolean {
	return error instanceof DOMException && error.name === "AbortError";
}

export function messageOf(error: unknown): string {
	return error instanceof Error ? error.message : `${error}`;
}

export function report(error: unknown): void {
	if (!isAbort(error)) toast(messageOf(error));
}

/** Work of which only the newest counts: starting some withdraws what came before. */
export class Latest {
	private controller = new AbortController();

	next(): AbortSignal {
		this.controller.abort();
		this.controller = new AbortController();
		return this.controller.signal;
	}
}

/** Work that is asked for faster than it can be done: one runs, and only the newest waits. */
export class OneAtATime {
	private waiting: (() => Promise<void>) | null = null;
	busy = false;

	async run(work: () => Promise<void>): Promise<void> {
		this.waiting = work;
		if (this.busy) return;
		this.busy = true;
		while (this.waiting) {
			const next = this.waiting;
			this.waiting = null;
			await next().catch(report);
		}
		this.busy = false;
	}
}
