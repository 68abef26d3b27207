// Tabs, and routing dropped and pasted files to the visible one.

import { requestJson } from "./api.js";
import { openDocument } from "./documents.js";
import { getElement, reportErrors } from "./dom.js";
import { openImage, setImageModels } from "./images.js";
import { setPenModels } from "./pen.js";

const tabs = [...document.querySelectorAll("[role=tab]")];

function selectTab(selected) {
  for (const tab of tabs) {
    tab.ariaSelected = String(tab === selected);
    tab.tabIndex = tab === selected ? 0 : -1;
    getElement(tab.getAttribute("aria-controls")).hidden = tab !== selected;
  }
  getElement("error").hidden = true;
}

function openFile(event, file) {
  if (!file) return;
  event.preventDefault();
  if (!getElement("images").hidden) return openImage(file);
  selectTab(tabs[0]);
  openDocument(file);
}

tabs.forEach((tab, index) => {
  tab.onclick = () => selectTab(tab);
  tab.onkeydown = (event) => {
    const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!offset) return;
    const next = tabs.at((index + offset) % tabs.length);
    selectTab(next);
    next.focus();
  };
});
selectTab(tabs[0]);

addEventListener("paste", (event) => {
  // Spreadsheets and word processors copy an image of the selection along with its text.
  const isTextInput = event.target.matches?.("input, textarea") && event.clipboardData.types.includes("text/plain");
  if (!isTextInput) openFile(event, event.clipboardData.files[0]);
});
addEventListener("drop", (event) => openFile(event, event.dataTransfer.files[0]));
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (type === "dragover") event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
  });
}

await reportErrors(async () => {
  const models = await requestJson("v1/models");
  setPenModels(models.filter((model) => model.takes_strokes));
  setImageModels(models.filter((model) => ["classify", "detect", "read"].includes(model.task) && !model.takes_strokes));
})();
