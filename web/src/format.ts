const UNITS: [number, string][] = [
	[1e9, "s"],
	[1e6, "ms"],
	[1e3, "µs"],
];

/** Three digits, as the command line prints it: 41.3 ms. */
export function duration(ns: number): string {
	for (const [size, unit] of UNITS) {
		if (Math.abs(ns) < size * 0.9995) continue;
		const value = ns / size;
		const digits = Math.abs(value) < 9.995 ? 2 : Math.abs(value) < 99.95 ? 1 : 0;
		return `${value.toFixed(digits)} ${unit}`;
	}
	return `${Math.round(ns)} ns`;
}

/** A moment, with the digits that tell it from one `step` away: 1.204 350 s. */
export function moment(ns: number, step = 1, largest = ns): string {
	const [size, unit] = UNITS.find(([least]) => largest >= least) ?? [1, "ns"];
	const digits = Math.max(0, Math.ceil(Math.log10(size / step) - 1e-9));
	const [whole, fraction] = (ns / size).toFixed(digits).split(".");
	return `${whole}${fraction ? `.${fraction.replace(/(\d{3})(?=\d)/g, "$1\u2009")}` : ""} ${unit}`;
}

const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 20 });

export function count(value: number): string {
	return grouped.format(value);
}

export function counted(value: number, noun: string): string {
	return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function percent(fraction: number): string {
	return `${(100 * fraction).toFixed(1)}%`;
}

export function baseName(path: string): string {
	return path.slice(path.lastIndexOf("/") + 1);
}
