// The Images tab: a model's predictions and gate maps.

import { createRequestSlot, getModelPath, requestJson } from "./api.js";
import {
  bindFilePicker, createElement, createImageView, createRankingItem, createRectangle, getElement, reportErrors,
} from "./dom.js";
import { drawExampleImage } from "./examples.js";

const select = getElement("image-model");
const startRequest = createRequestSlot();
let getFile, models; // the example's file depends on the model

function showPredictions(image, result) {
  const view = createImageView(image, "The input image");
  const fontSize = Math.max(image.width, image.height) / 36;
  for (const { xyxy, label, confidence } of result.boxes ?? []) {
    const position = { x: xyxy[0] + fontSize / 4, y: xyxy[1] + fontSize, "font-size": fontSize };
    view.append(createRectangle(xyxy, "detection"), createElement("text", position, `${label} ${confidence.toFixed(2)}`));
  }
  const items = (result.boxes ?? result.top).map(createRankingItem);
  if (result.rejected) items.unshift(createElement("li", {}, createElement("mark", {}, `Rejected: ${result.reason ?? "low confidence"}`)));
  getElement("image-view").replaceChildren(view);
  getElement("predictions").replaceChildren(...(items.length ? items : [createElement("li", {}, "Nothing was found.")]));
}

function createGateMap(preview, { layer, step, min, max, image }) {
  const heatMap = createElement("img", { src: image, alt: `Gates of layer ${layer} at step ${step}` });
  const overlay = createElement("div", { class: "overlay" }, createElement("img", { src: preview, alt: "" }), heatMap);
  const caption = [`Layer ${layer}, step ${step}`, createElement("br"), `${min.toFixed(3)} to ${max.toFixed(3)}`];
  return createElement("figure", {}, overlay, createElement("figcaption", {}, ...caption));
}

const runModel = reportErrors(async () => {
  const { name, task, summary } = models[select.selectedIndex];
  getElement("image-summary").textContent = summary;
  if (!getFile) return;
  const signal = startRequest();
  const file = await getFile({ name, task });
  getElement("image-results").hidden = true;
  const [image, [result]] = await Promise.all([
    requestJson("v1/preview", { file }, signal),
    requestJson(getModelPath(name, "predict"), { file, top: task !== "detect" && 5 }, signal),
  ]);
  if (result.error) throw new Error(result.error);
  showPredictions(image, result);
  getElement("image-name").textContent = result.input;
  getElement("image-results").hidden = false;
  getElement("gates").replaceChildren();
  const note = getElement("gates-note");
  note.textContent = "Computing…";
  try {
    const { preview, maps } = await requestJson(getModelPath(name, "gates"), { file }, signal);
    getElement("gates").replaceChildren(...maps.map((map) => createGateMap(preview, map)));
    note.textContent = "The mean over channels, on the network's input. Brighter is more open; each map has its own range.";
  } catch (error) {
    if (!signal.aborted) note.textContent = error.message;
  }
});

export function openImage(file) {
  getFile = () => file;
  runModel();
}

export function setImageModels(imageModels) {
  models = imageModels;
  select.replaceChildren(...models.map(({ name }) => new Option(name, name, false, name === "cifar10")));
  if (models.length) runModel();
}

select.onchange = runModel;
getElement("image-example").onclick = () => {
  getFile = drawExampleImage;
  runModel();
};
bindFilePicker("image", openImage);
