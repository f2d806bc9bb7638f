// Elements are built from nodes and strings, never from markup, so names always stay text.

export type Child = Node | string | null | false;

/** `spec` is a tag with optional classes, as in "td.number.dim". */
export function el(spec: string, ...children: Child[]): HTMLElement {
	const [tag, ...classes] = spec.split(".");
	const element = document.createElement(tag);
	element.classList.add(...classes);
	fill(element, ...children);
	return element;
}

export function fill(element: Element, ...children: Child[]): void {
	element.replaceChildren(...children.filter((child): child is Node | string => !!child));
}

export function titled(element: HTMLElement, title: string): HTMLElement {
	element.title = title;
	return element;
}

export function button(classes: string, label: Child, action: () => void): HTMLElement {
	const element = el(`button${classes}`, label);
	element.addEventListener("click", (event) => {
		event.stopPropagation();
		action();
	});
	return element;
}

export function swatch(colour: string): HTMLElement {
	const element = el("span.swatch");
	element.style.background = colour;
	return element;
}

export function byId<T extends HTMLElement = HTMLElement>(id: string): T {
	const element = document.getElementById(id);
	if (!element) throw new Error(`the page has no #${id}`);
	return element as T;
}

export function clamp(value: number, least: number, most: number): number {
	return Math.max(least, Math.min(most, value));
}

/** Fits the canvas's pixels to its box, fills it if it has a background, and returns a context in CSS pixels. */
export function freshContext(canvas: HTMLCanvasElement, background?: string): CanvasRenderingContext2D {
	const width = Math.round(canvas.clientWidth * devicePixelRatio);
	const height = Math.round(canvas.clientHeight * devicePixelRatio);
	if (canvas.width !== width) canvas.width = width;
	if (canvas.height !== height) canvas.height = height;
	const context = canvas.getContext("2d", { alpha: false }) as CanvasRenderingContext2D;
	context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
	if (background) {
		context.fillStyle = background;
		context.fillRect(0, 0, canvas.clientWidth + 1, canvas.clientHeight + 1);
	}
	context.textBaseline = "middle";
	return context;
}

/** Follows the pointer until it is released. `done` hears whether it really moved. */
export function drag(
	down: PointerEvent,
	moved: (event: PointerEvent) => void,
	done?: (dragged: boolean) => void,
): void {
	const target = down.currentTarget as HTMLElement;
	let dragged = false;
	const follow = (event: PointerEvent): void => {
		dragged ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > 3;
		if (dragged) moved(event);
	};
	const end = (): void => {
		target.removeEventListener("pointermove", follow);
		target.removeEventListener("pointerup", end);
		target.removeEventListener("pointercancel", end);
		done?.(dragged);
	};
	target.setPointerCapture(down.pointerId);
	target.addEventListener("pointermove", follow);
	target.addEventListener("pointerup", end);
	target.addEventListener("pointercancel", end);
}

let toastTimer = 0;

export function toast(text: string): void {
	const element = byId("toast");
	element.textContent = text;
	element.hidden = false;
	clearTimeout(toastTimer);
	toastTimer = setTimeout(() => {
		element.hidden = true;
	}, 8000);
}

/** Shows `content` beside the pointer, or with none hides the tooltip. */
export function tooltip(at: MouseEvent | null, ...content: Child[]): void {
	const element = byId("tooltip");
	element.hidden = !at;
	if (!at) return;
	fill(element, ...content);
	const below = at.clientY + 18;
	const top = below + element.offsetHeight < innerHeight ? below : at.clientY - element.offsetHeight - 8;
	element.style.left = `${clamp(at.clientX + 12, 0, innerWidth - element.offsetWidth - 8)}px`;
	element.style.top = `${top}px`;
}
