import { get } from "../api";
import { type Child, el } from "../dom";
import type { Span } from "../trace";

export async function explanation(span: Span, signal: AbortSignal): Promise<Child[]> {
	const { text } = await get<{ text: string }>("explain", { row: span.row, index: span.index }, signal);
	return [el("h2", "Explanation"), el("pre", text)];
}
