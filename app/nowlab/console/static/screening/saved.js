// @ts-check
// Starts the plots of a screening that was saved as a page.

import { fill } from "../dom.js";
import { explorer } from "./explorer.js";

/** @type {import("./types.js").Screening} */
const screening = JSON.parse(document.getElementById("screening").textContent);
const { element, zoomTo } = explorer(new AbortController().signal, screening);
fill(document.getElementById("explorer"), element);
const rows = [...document.querySelectorAll("tr")].slice(1);
screening.findings.forEach((finding, at) => {
  rows[at].addEventListener("click", () => getSelection().isCollapsed && zoomTo(finding));
});
