// Renders the OpenAPI schema, with nothing loaded from another host.

import { createElement, createTable } from "./dom.js";

const { paths } = await (await fetch("openapi.json")).json();

function describeField([name, field]) {
  const { type, enum: choices, maxLength } = field.anyOf?.[0] ?? field;
  const limit = maxLength ? `, up to ${maxLength.toLocaleString("en")} characters` : "";
  const values = choices?.join(", ") ?? (type === "array" ? "file" : type + limit);
  return [createElement("code", {}, name), values, String(field.default ?? ""), field.description];
}

for (const [path, operations] of Object.entries(paths)) {
  for (const [method, { description, requestBody }] of Object.entries(operations)) {
    const heading = createElement("h2", {}, createElement("code", {}, `${method.toUpperCase()} ${path}`));
    const section = createElement("section", { class: "card" }, heading, createElement("p", {}, description));
    if (requestBody) {
      const { properties } = requestBody.content["multipart/form-data"].schema;
      section.append(createTable(["Field", "Type", "Default", "Meaning"], Object.entries(properties).map(describeField)));
    }
    document.querySelector("main").append(section);
  }
}
