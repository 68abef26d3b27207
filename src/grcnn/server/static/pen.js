// The Pen tab: online handwriting recognition.

import { createRequestSlot, getModelPath, requestJson } from "./api.js";
import { createElement, createRankingItem, getElement, getPointerPosition, reportErrors } from "./dom.js";
import { EXAMPLE_STROKES } from "./examples.js";

const pad = getElement("pad");
const startRequest = createRequestSlot();
let strokes = [];

function drawStrokes() {
  // The first point is repeated, so that a dot is visible.
  pad.replaceChildren(...strokes.map((points) => createElement("polyline", { points: [points[0], ...points].join(" ") })));
}

function showResult(result) {
  getElement("pen-text").value = result?.text ?? "";
  getElement("pen-reason").textContent = result?.rejected ? `Rejected: ${result.reason ?? "low confidence"}` : "";
  getElement("pen-alternatives").replaceChildren(...(result?.top ?? []).map(createRankingItem));
}

const recognizeStrokes = reportErrors(async () => {
  const signal = startRequest();
  drawStrokes();
  if (!strokes.length) return showResult();
  const fields = {
    file: new File([JSON.stringify(strokes.map((points) => points.map(([x, y]) => ({ x, y }))))], "strokes.json"),
    top: 5,
    pattern: getElement("pen-pattern").value,
    lexicon: getElement("pen-lexicon").value.trim(),
  };
  const [result] = await requestJson(getModelPath(getElement("pen-model").value, "predict"), fields, signal);
  showResult(result);
});

function setStrokes(newStrokes) {
  strokes = newStrokes;
  recognizeStrokes();
}

export function setPenModels(models) {
  const select = getElement("pen-model");
  const showSummary = () => (getElement("pen-summary").textContent = models[select.selectedIndex]?.summary ?? "");
  select.replaceChildren(...models.map(({ name }) => new Option(name, name)));
  select.addEventListener("change", showSummary);
  showSummary();
}

pad.onpointerdown = (down) => {
  if (!down.isPrimary || down.button || pad.onpointermove) return; // a palm or a second finger
  const points = [getPointerPosition(pad, down)];
  strokes.push(points);
  pad.setPointerCapture(down.pointerId);
  pad.onpointermove = (event) => {
    if (event.pointerId !== down.pointerId) return;
    const samples = event.getCoalescedEvents?.() ?? [];
    for (const sample of samples.length ? samples : [event]) points.push(getPointerPosition(pad, sample));
    drawStrokes();
  };
  pad.onlostpointercapture = (event) => {
    if (event.pointerId !== down.pointerId) return;
    pad.onpointermove = null;
    recognizeStrokes();
  };
};
getElement("pen-example").onclick = () => setStrokes([...EXAMPLE_STROKES]);
getElement("pen-undo").onclick = () => setStrokes(strokes.slice(0, -1));
getElement("pen-clear").onclick = () => setStrokes([]);
for (const id of ["pen-model", "pen-pattern", "pen-lexicon"]) getElement(id).onchange = recognizeStrokes;
