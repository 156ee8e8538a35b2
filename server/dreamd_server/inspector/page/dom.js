// Makes elements. A string is only ever a text node or an attribute's value.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Child | Child[]} Children */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Attributes} attributes or only the class
 * @param {Children[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Attributes} attributes
 * @param {Children[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {string | Attributes} attributes
 * @param {Children[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  fill(element, children.flat());
  return element;
}

/**
 * Replaces the children. If one of them had the focus, its like gets it: the element with the same `data-key` or link.
 * @param {Element} element
 * @param {Children} children
 */
export function fill(element, children) {
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  const fragment = new DocumentFragment();
  for (const child of [children].flat()) if (child) fragment.append(child);
  element.replaceChildren(fragment);
  if (!focused || focused === element) return;
  const keyOf = (/** @type {Element} */ each) => each.getAttribute("data-key") ?? each.getAttribute("href");
  const like = [...element.querySelectorAll("[data-key], [href]")].find((each) => keyOf(each) === keyOf(focused));
  const heir = like ?? element.closest("[tabindex]");
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/**
 * A button whose failure is shown beside it.
 * @param {string} label
 * @param {(button: HTMLButtonElement) => Promise<void> | void} action
 */
export function button(label, action) {
  const element = h("button", { type: "button" }, label);
  const run = async () => {
    element.parentElement?.querySelector(":scope > .problem")?.remove();
    element.disabled = true;
    try {
      await action(element);
    } catch (error) {
      element.after(problem(error));
    }
    element.disabled = false;
  };
  element.addEventListener("click", () => void run());
  return element;
}

/**
 * A form with one field.
 * @param {Attributes} field
 * @param {string} label of its button
 * @param {(value: string) => void} submit
 */
export function form(field, label, submit) {
  const input = h("input", { autocomplete: "off", spellcheck: "false", ...field });
  const element = h("form", {}, input, h("button", {}, label));
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    submit(input.value.trim());
  });
  let shown = "";
  return {
    element,
    /** Shows the value of the URL when that changes, and otherwise leaves what is being typed. @param {string} value */
    show(value) {
      if (value !== shown) input.value = shown = value;
    },
  };
}

/** @param {unknown} error */
export function problem(error) {
  return h("p", { class: "problem", role: "alert" }, error instanceof Error ? error.message : String(error));
}

/** A part of the page that loads by itself, and only when what it depends on has changed. */
export class Region {
  #key = "";

  /** @param {string} className */
  constructor(className) {
    this.element = h("div", { class: `region ${className}`, tabindex: -1 });
  }

  /**
   * @param {unknown[]} dependsOn
   * @param {() => Promise<Children> | Children} make
   */
  async show(dependsOn, make) {
    const key = JSON.stringify(dependsOn);
    if (key === this.#key) return;
    this.#key = key;
    this.element.ariaBusy = "true";
    /** @type {Children} */
    let made;
    try {
      made = await make();
    } catch (error) {
      made = problem(error);
    }
    if (key !== this.#key) return;
    fill(this.element, made);
    this.element.ariaBusy = "false";
  }
}

/**
 * @param {string[]} headings one that starts with ">" is over figures
 * @param {Children[][]} rows
 */
export function table(headings, rows) {
  const names = headings.map((heading) => heading.replace(/^>/, ""));
  const align = (/** @type {number} */ column) => (headings[column]?.startsWith(">") ? "figure" : undefined);
  const line = (/** @type {Children[]} */ cells) =>
    h(
      "tr",
      {},
      cells.map((cell, at) => h("td", { class: align(at), "data-heading": names[at] }, cell)),
    );
  const head = h(
    "tr",
    {},
    names.map((name, at) => h("th", { class: align(at), scope: "col" }, name)),
  );
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(line)));
}
