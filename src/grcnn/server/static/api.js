// The client of the HTTP API.

import { getElement } from "./dom.js";

let token = sessionStorage.getItem("token");

async function promptForToken() {
  const dialog = getElement("token-dialog");
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  token = getElement("token").value;
  sessionStorage.setItem("token", token);
}

/** GET `path`, or POST `fields` to it, leaving out the empty ones. An error status throws the server's message. */
export async function sendRequest(path, fields, signal) {
  const body = fields && new FormData();
  for (const [name, value] of Object.entries(fields ?? {})) if (value) body.append(name, value);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", body, headers, signal }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached, or it refused the upload.");
  });
  if (response.status === 401) {
    await promptForToken();
    return sendRequest(path, fields, signal);
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(detail ?? `The server returned HTTP ${response.status}.`);
}

export const requestJson = async (...args) => (await sendRequest(...args)).json();
export const getModelPath = (name, route) => `v1/models/${encodeURIComponent(name)}/${route}`;

export async function* readJsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let remainder = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (remainder + chunk.value).split("\n");
    remainder = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

/** Return a function that aborts the previous request and returns the next one's signal. */
export function createRequestSlot() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}
