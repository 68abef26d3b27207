// The editor of a fields file, for `grcnn ocr --fields`.

import { createElement, createRectangle, getElement, getPointerPosition, reportErrors, saveFile } from "./dom.js";

const MIN_BOX_SIDE = 4;
const rows = getElement("field-rows");
let pageSize; // of the page that the boxes refer to
let fieldCount = 0;

const splitList = (text) => text.split(",").map((item) => item.trim()).filter(Boolean);

const parseBox = (input) => splitList(input.value).map(Number);
const isValidBox = (box) => box.length === 4 && box.every(Number.isFinite);

/** Draw each field's box in `frame`, the group that holds a page's upright coordinates. */
function drawBoxes(frame) {
  const size = frame.dataset.size.split(",").map(Number);
  const scaleBox = (box) => box.map((value, index) => (value * size[index % 2]) / (pageSize ?? size)[index % 2]);
  const boxes = [...rows.children].map((row) => parseBox(row.elements.box)).filter(isValidBox);
  const nonEmptyBoxes = boxes.filter(([left, top, right, bottom]) => left < right && top < bottom);
  frame.replaceChildren(...nonEmptyBoxes.map((box) => createRectangle(scaleBox(box), "field-box")));
}

const drawBoxesOnAllPages = () => document.querySelectorAll(".upright-frame").forEach(drawBoxes);

function addField(box) {
  const row = rows.appendChild(getElement("field-template").content.firstElementChild.cloneNode(true));
  const inputs = row.elements;
  inputs.name.value = `field${++fieldCount}`;
  inputs.box.value = box?.join(", ") ?? "";
  inputs.remove.onclick = () => {
    row.remove();
    if (!rows.children.length) pageSize = undefined;
    drawBoxesOnAllPages();
    getElement("add-field").focus();
  };
  inputs.name.focus({ preventScroll: Boolean(box) });
  inputs.name.select();
}

function serializeField({ elements: { name, label, box, type, pattern } }) {
  const [labels, coordinates] = [splitList(label.value), parseBox(box)];
  if (coordinates.length && !isValidBox(coordinates)) {
    throw new Error(`The box of ${name.value} must be four numbers: left, top, right, bottom.`);
  }
  return {
    name: name.value,
    label: labels.length ? labels : undefined,
    box: coordinates.length ? coordinates : undefined,
    amounts: type.value === "amount" ? "any" : undefined,
    pattern: pattern.value || undefined,
  };
}

export function serializeFields() {
  if (!rows.children.length) throw new Error("Add a field first.");
  return JSON.stringify({ size: pageSize, fields: [...rows.children].map(serializeField) }, null, 2);
}

/** While the editor is open, dragging on `view` adds a field with that box, in the upright page's coordinates. */
export function enableBoxDrawing(view, page) {
  const [width, height] = page.orientation % 180 ? [page.height, page.width] : [page.width, page.height];
  const [center, angle] = [[page.width / 2, page.height / 2], page.orientation + page.skew];
  const transform = `translate(${center}) rotate(${angle}) translate(${-width / 2} ${-height / 2})`;
  const uprightFrame = createElement("g", { transform, class: "upright-frame", "data-size": [width, height] });
  drawBoxes(view.appendChild(uprightFrame));
  view.onpointerdown = (down) => {
    if (!getElement("fields").open || down.button) return;
    down.preventDefault();
    const [startX, startY] = getPointerPosition(uprightFrame, down);
    let box = [startX, startY, startX, startY];
    let rectangle;
    view.setPointerCapture(down.pointerId);
    view.onpointermove = (event) => {
      const [x, y] = getPointerPosition(uprightFrame, event);
      box = [Math.min(startX, x), Math.min(startY, y), Math.max(startX, x), Math.max(startY, y)];
      rectangle?.remove();
      rectangle = uprightFrame.appendChild(createRectangle(box, "field-box"));
    };
    view.onlostpointercapture = () => {
      view.onpointermove = null;
      if (Math.min(box[2] - box[0], box[3] - box[1]) < MIN_BOX_SIDE) return rectangle?.remove();
      pageSize ??= [width, height];
      const scales = [pageSize[0] / width, pageSize[1] / height];
      addField(box.map((value, index) => Math.round(value * scales[index % 2])));
      drawBoxesOnAllPages();
    };
  };
}

rows.oninput = drawBoxesOnAllPages;
getElement("add-field").onclick = () => addField();
getElement("save-fields").onclick = reportErrors(() => saveFile(new Blob([serializeFields(), "\n"]), "fields.json"));
