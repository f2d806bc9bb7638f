// Pieces that several panels are made of. A figure that is rounded keeps its exact value in
// `data-value`, and shows it on hover.
import { button, type Child, el, fill, titled } from "../dom";
import { count, duration } from "../format";

export interface Panel {
	name: string;
	title: string;
	/** It sums up the selected or visible range. */
	ranged: boolean;
	/** What its content depends on. It is built anew when this changes. */
	key(): unknown;
	build(signal: AbortSignal): Promise<HTMLElement>;
}

export function empty(text: string): HTMLElement {
	return el("p.empty", text);
}

export function exact(element: HTMLElement, name: string, value: number): HTMLElement {
	element.dataset.name = name;
	element.dataset.value = `${value}`;
	return name.endsWith("_ns") ? titled(element, `${count(value)} ns`) : element;
}

function written(name: string, value: number): string {
	return name.endsWith("_ns") ? duration(value) : count(value);
}

export function figure(label: string, name: string, value: number, text = written(name, value)): HTMLElement {
	return el("div.figure", exact(el("b", text), name, value), label);
}

export function facts(pairs: [string, Child][]): HTMLElement {
	return el("dl", ...pairs.flatMap(([name, value]) => (value ? [el("dt", name), el("dd", value)] : [])));
}

export function meter(parts: [share: number, colour: string][]): HTMLElement {
	const pieces = parts.map(([share, colour]) => {
		const piece = el("span");
		piece.style.width = `${100 * share}%`;
		piece.style.background = colour;
		return piece;
	});
	return el("div.meter", ...pieces);
}

/** A part of a panel that comes later than the rest. */
export function later(spec: string, waiting: Child[], content: Promise<Child[]>): HTMLElement {
	const element = el(spec, ...waiting);
	element.ariaBusy = "true";
	content
		.then(
			(children) => fill(element, ...children),
			(error: Error) => fill(element, el("p.dim", error.message)),
		)
		.then(() => {
			element.ariaBusy = "false";
		});
	return element;
}

export interface Column<Row> {
	title: string;
	/** A key of the JSON. One that ends in _ns is a duration. */
	name: string;
	value(row: Row): number | string | null;
	/** Replaces the plain value. */
	content?(row: Row): Child[];
	/** Shows the share of the column's largest value behind the number. */
	barred?: boolean;
}

export function column<Row>(title: string, name: keyof Row & string, barred = false): Column<Row> {
	return { title, name, barred, value: (row) => (row[name] ?? null) as number | string | null };
}

export interface Order {
	name: string;
	descending: boolean;
}

const ROWS_AT_A_TIME = 200;

function cell<Row>(column: Column<Row>, row: Row, largest: number): HTMLElement {
	const value = column.value(row);
	if (value === null) return el("td.number.dim", "–");
	if (typeof value === "string") return titled(el("td", ...(column.content?.(row) ?? [value])), value);
	const element = el("td.number", ...(column.content?.(row) ?? [written(column.name, value)]));
	if (column.barred) {
		element.classList.add("barred");
		element.style.setProperty("--share", `${(100 * value) / (largest || 1)}%`);
	}
	return exact(element, column.name, value);
}

/** A click on a heading sorts, and changes `order`, which the caller keeps for the next table. */
export function table<Row>(
	rows: Row[],
	columns: Column<Row>[],
	order: Order,
	choose: (row: Row, element: HTMLElement) => void,
	isChosen?: (row: Row) => boolean,
): HTMLElement {
	const holder = el("div");
	const largest = columns.map((each) =>
		rows.reduce((most, row) => Math.max(most, Number(each.value(row))), 0),
	);
	const heading = (each: Column<Row>): HTMLElement => {
		const numeric = rows.every((row) => typeof each.value(row) !== "string");
		const element = el(numeric ? "th.number" : "th", each.title);
		if (each.name === order.name) element.ariaSort = order.descending ? "descending" : "ascending";
		element.addEventListener("click", () => {
			order.descending = each.name === order.name ? !order.descending : numeric;
			order.name = each.name;
			draw(ROWS_AT_A_TIME);
		});
		return element;
	};
	const line = (row: Row): HTMLElement => {
		const element = el("tr", ...columns.map((each, i) => cell(each, row, largest[i])));
		if (isChosen?.(row)) element.classList.add("chosen");
		element.addEventListener("click", () => choose(row, element));
		return element;
	};
	const draw = (shown: number): void => {
		const by = columns.find((each) => each.name === order.name) ?? columns[0];
		const sorted = [...rows].sort((a, b) => {
			const [x, y] = [by.value(a) ?? -1, by.value(b) ?? -1];
			return (x < y ? -1 : x > y ? 1 : 0) * (order.descending ? -1 : 1);
		});
		fill(
			holder,
			el(
				"table",
				el("thead", el("tr", ...columns.map(heading))),
				el("tbody", ...sorted.slice(0, shown).map(line)),
			),
			rows.length > shown && button(".more", `Show more of ${count(rows.length)}`, () => draw(shown * 5)),
		);
	};
	draw(ROWS_AT_A_TIME);
	return holder;
}
