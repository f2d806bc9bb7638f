import { get, report } from "../api";
import { el, swatch } from "../dom";
import { scopeParameters } from "../filter";
import { baseName } from "../format";
import { find } from "../navigate";
import { state } from "../state";
import { css, matchesSearch, tintOf } from "../theme";
import { type Column, column, empty, type Order, type Panel, table } from "./parts";

export interface FunctionRow {
	id: number;
	name: string;
	module: string;
	calls: number;
	samples?: number;
	total_ns: number;
	self_ns: number;
	p50_ns: number;
	p99_ns: number;
	p999_ns: number;
	max_ns: number;
}

const order: Order = { name: "self_ns", descending: true };

function columnsFor(rows: FunctionRow[]): Column<FunctionRow>[] {
	const of = (title: string, name: keyof FunctionRow, barred = false) =>
		column<FunctionRow>(title, name, barred);
	const called = rows.some((row) => row.max_ns || row.calls);
	return [
		{ ...of("Function", "name"), content: (row) => [swatch(css(tintOf(row.name))), row.name] },
		...(rows.some((row) => row.module)
			? [{ ...of("Module", "module"), content: (row: FunctionRow) => [el("span.dim", baseName(row.module))] }]
			: []),
		...(called ? [of("Calls", "calls")] : []),
		...(rows.some((row) => row.samples) ? [of("Samples", "samples")] : []),
		of("Self", "self_ns", true),
		of("Total", "total_ns", true),
		...(called
			? [of("p50", "p50_ns"), of("p99", "p99_ns"), of("p99.9", "p999_ns"), of("Max", "max_ns")]
			: []),
	];
}

export const functionsPanel: Panel = {
	name: "functions",
	title: "Functions",
	ranged: true,
	key: () => [scopeParameters(), state.search],
	async build(signal) {
		const range = scopeParameters();
		const all = await get<FunctionRow[]>("functions", range, signal);
		const rows = all.filter((row) => matchesSearch(row.name));
		if (!rows.length)
			return empty(
				all.length ? "No function here matches the search." : "No calls or samples in this range.",
			);
		return table(rows, columnsFor(all), order, (row) =>
			find({ ...range, function: row.id }, "slowest").catch(report),
		);
	},
};
