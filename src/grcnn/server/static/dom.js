// DOM helpers. Strings always become text nodes or attribute values, never markup.

const SVG_TAGS = new Set(["svg", "g", "image", "polygon", "polyline", "rect", "text", "title"]);

export const getElement = (id) => document.getElementById(id);
export const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

export function createElement(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** An SVG that shows `preview`, and whose coordinates are the input's pixels. */
export function createImageView({ preview, width, height }, label) {
  const attributes = { class: "view", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label };
  return createElement("svg", attributes, createElement("image", { href: preview, width, height, preserveAspectRatio: "none" }));
}

export function createRectangle([left, top, right, bottom], className) {
  return createElement("rect", { x: left, y: top, width: right - left, height: bottom - top, class: className });
}

export function createTable(headings, rows) {
  const createRow = (tag, cells) => createElement("tr", {}, ...cells.map((cell) => createElement(tag, {}, cell)));
  return createElement("table", {}, createRow("th", headings), ...rows.map((row) => createRow("td", row)));
}

export function createRankingItem({ label, text, confidence }) {
  const bar = createElement("progress", { value: confidence, "aria-hidden": "true" });
  const name = createElement("bdi", {}, label ?? text ?? "");
  return createElement("li", {}, name, bar, createElement("span", {}, formatPercent(confidence)));
}

/** Return the position of a pointer event in `svg`'s coordinates. */
export function getPointerPosition(svg, event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  return [x, y];
}

export function saveFile(blob, name) {
  const url = URL.createObjectURL(blob);
  createElement("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Wrap `action`, so that its error is shown to the user. */
export function reportErrors(action) {
  return async (...args) => {
    const banner = getElement("error");
    banner.hidden = true;
    try {
      await action(...args);
    } catch (error) {
      if (error.name === "AbortError") return;
      banner.textContent = error.message;
      banner.hidden = false;
    }
  };
}

/** Call `openFile` with the file that the user picks through the elements `PREFIX-choose` and `PREFIX-file`. */
export function bindFilePicker(prefix, openFile) {
  const input = getElement(`${prefix}-file`);
  getElement(`${prefix}-choose`).onclick = () => input.click();
  input.onchange = () => {
    if (input.files.length) openFile(input.files[0]);
    input.value = ""; // so that choosing the same file again is a change
  };
}
