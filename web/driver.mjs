// Lets the tests and benchmarks, which are Python, drive Chromium. Each line of standard input is
// [method of a Playwright page, arguments...], and gets one line of JSON in answer. The browser
// reaches only the origin that a test has opened; every other request is aborted and noted.
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const browser = await chromium.launch({
	executablePath: process.argv[2],
	args: [
		"--disable-gpu",
		"--disable-quic",
		"--no-first-run",
		"--disable-background-networking",
		"--disable-component-update",
		"--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	],
});
const context = await browser.newContext({ serviceWorkers: "block" });
const problems = [];
let allowed = "";
context.setDefaultTimeout(120_000);
await context.route(
	(target) => target.origin !== allowed,
	(route) => {
		problems.push(`asked for ${route.request().url()}`);
		return route.abort();
	},
);
await context.routeWebSocket(/./, (socket) => socket.close());
const home = await context.newPage();
home.on("pageerror", (error) => problems.push(error.stack));
home.on("console", (message) => message.type() === "error" && problems.push(message.text()));
let page = home;

const own = {
	/** Leaves one empty tab of this size and colour scheme. */
	async reset(viewport, colorScheme) {
		if (page !== home) await page.close();
		page = home;
		await page.goto("about:blank");
		await page.setViewportSize(viewport);
		await page.emulateMedia({ colorScheme });
	},
	async visit(url) {
		allowed = new URL(url).origin;
		await page.goto(url);
	},
	/** Clicks, and goes on in the tab that this opens. */
	async follow(selector) {
		[page] = await Promise.all([context.waitForEvent("page"), page.click(selector)]);
	},
	problems: () => problems.splice(0),
};

async function call(method, ...args) {
	if (method in own) return own[method](...args);
	const [first, second] = method.split(".");
	const value = await (second ? page[first][second](...args) : page[first](...args));
	// Handles and buffers stay here.
	return typeof value !== "object" || method === "evaluate" ? value : null;
}

for await (const line of createInterface({ input: process.stdin })) {
	const answer = await call(...JSON.parse(line)).then(
		(value) => ({ value: value ?? null }),
		(error) => ({ error: error.message }),
	);
	console.log(JSON.stringify(answer));
}
await browser.close();
