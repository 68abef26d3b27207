// The Documents tab: page OCR.

import { createRequestSlot, readJsonLines, sendRequest } from "./api.js";
import {
  bindFilePicker, createElement, createImageView, createTable, formatPercent, getElement, reportErrors, saveFile,
} from "./dom.js";
import { drawExampleInvoice } from "./examples.js";
import { enableBoxDrawing, serializeFields } from "./fields.js";

const LOW_CONFIDENCE = 0.8;
const SUFFIXES = { text: "txt", alto: "xml", pdf: "ocr.pdf" };
const startRequest = createRequestSlot();
const status = getElement("document-status");
const pageRange = getElement("page-range");
let file, fields, pageTexts;

/** Return a word's element. Its polygon is added to `view`; pointing at either highlights both. */
function createWord(word, view) {
  const isLow = word.confidence < LOW_CONFIDENCE;
  const title = `${word.text} (${formatPercent(word.confidence)})`;
  const attributes = { points: word.polygon.join(" "), class: isLow ? "low-confidence" : "" };
  const pair = [
    createElement(isLow ? "mark" : "span", { title }, word.text),
    view.appendChild(createElement("polygon", attributes, createElement("title", {}, title))),
  ];
  for (const element of pair) {
    element.onpointerenter = () => pair.forEach((item) => item.classList.add("highlighted"));
    element.onpointerleave = () => pair.forEach((item) => item.classList.remove("highlighted"));
  }
  return pair[0];
}

function createFieldTable(results, view) {
  const rows = Object.entries(results).map(([name, { value, reason, rejected, confidence, polygon }]) => {
    if (polygon && !rejected) view.append(createElement("polygon", { points: polygon.join(" "), class: "field-box" }));
    return [name, rejected ? createElement("mark", {}, `Rejected: ${reason}`) : value, formatPercent(confidence)];
  });
  return rows.length ? createTable(["Field", "Value", "Confidence"], rows) : "";
}

function createPage(page) {
  if (page.error) return createElement("p", { class: "failure" }, page.error);
  const heading = `Page ${page.page_index + 1}`;
  const view = createImageView(page, `${heading}, with a box around each word`);
  const createLine = (line) => line.words.flatMap((word, index) => [index ? " " : "\n", createWord(word, view)]);
  const blocks = page.blocks.map((block) => createElement("p", { dir: "auto" }, ...block.lines.flatMap(createLine).slice(1)));
  const text = createElement("div", { class: "page-text" }, ...(blocks.length ? blocks : ["No text was found."]));
  const results = createElement("div", { class: "card" }, createElement("h2", {}, heading), createFieldTable(page.fields, view), text);
  enableBoxDrawing(view, page);
  return createElement("article", { class: "columns" }, createElement("div", { class: "card" }, view), results);
}

async function readDocument() {
  const [progress, pages, signal] = [getElement("document-progress"), getElement("pages"), startRequest()];
  progress.hidden = false;
  progress.removeAttribute("value");
  status.textContent = "Reading…";
  try {
    const options = { file, fields, pages: pageRange.value.trim(), format: "jsonl", preview: true };
    const response = await sendRequest("v1/ocr", options, signal);
    progress.max = Number(response.headers.get("X-Page-Count"));
    pages.replaceChildren();
    pageTexts = [];
    for await (const page of readJsonLines(response)) {
      pages.append(createPage(page));
      if (!page.error) pageTexts.push(page.text);
      progress.value = pages.children.length;
      status.textContent = `${pageTexts.length} of ${progress.max} ${progress.max === 1 ? "page" : "pages"} read.`;
    }
    if (pages.querySelector(".page-text mark")) status.append(` Words under ${100 * LOW_CONFIDENCE}% confidence are marked.`);
  } catch (error) {
    if (!signal.aborted) status.textContent = "";
    throw error;
  } finally {
    if (!signal.aborted) progress.hidden = true;
  }
}

export const openDocument = reportErrors((newFile) => {
  [file, fields, pageTexts] = [newFile, undefined, []];
  pageRange.value = "";
  getElement("document-results").hidden = false;
  getElement("document-name").textContent = file.name;
  getElement("pages").replaceChildren();
  return readDocument();
});

bindFilePicker("document", openDocument);
getElement("document-example").onclick = async () => openDocument(await drawExampleInvoice());
pageRange.onchange = reportErrors(readDocument);
getElement("extract-fields").onclick = reportErrors(() => {
  fields = serializeFields();
  return readDocument();
});
getElement("copy-text").onclick = reportErrors(async () => {
  if (!navigator.clipboard) throw new Error("The browser allows copying only over HTTPS; download the text instead.");
  await navigator.clipboard.writeText(pageTexts.join("\n\n"));
  status.textContent = "Copied.";
});
getElement("download").onclick = reportErrors(async ({ target: button }) => {
  const format = getElement("format").value;
  const name = `${file.name.replace(/\.\w+$/, "")}.${SUFFIXES[format] ?? format}`;
  button.disabled = true;
  try {
    const options = { file, format, pages: pageRange.value.trim(), fields: format === "json" && fields };
    const response = await sendRequest("v1/ocr", options);
    saveFile(await response.blob(), name);
  } finally {
    button.disabled = false;
  }
});
