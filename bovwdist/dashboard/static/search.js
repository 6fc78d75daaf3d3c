// The search page: uploads, switching modes, and drawing a box. Only the latest question gets its answer shown.

import { fetchPage } from "./pages.js";

const SMALLEST_DRAG = 6; // pixels on the screen; less is a click
const upload = document.getElementById("upload");
let file; // the uploaded query, which is sent again with each question since the server keeps none
let pending;

function say(text, hasFailed) {
  const status = document.getElementById("upload-status");
  Object.assign(status, { textContent: text, className: hasFailed ? "note failed" : "note" });
}

// `stale` is the part of the page that must not outlast a failure.
async function ask(parameters, stale) {
  pending?.abort();
  const { signal } = (pending = new AbortController());
  const address = `${upload.dataset.target}?${parameters}`;
  say(file ? `Searching for ${file.name}…` : "Searching…");
  const options = file ? { signal, method: "POST", body: file } : { signal };
  const { status, page } = await fetchPage(address, options).catch(() => ({}));
  if (signal.aborted) return;
  if (status !== 200) {
    document.getElementById(stale)?.replaceChildren();
    const unexplained = "The search failed. The file may be too large, or the dashboard may have stopped.";
    return say(page?.getElementById("error")?.textContent ?? unexplained, true);
  }
  const focused = document.activeElement.id;
  document.getElementById("answer").replaceWith(page.getElementById("answer"));
  document.getElementById(focused)?.focus({ preventScroll: true });
  history.replaceState(null, "", file ? upload.dataset.target : address);
  say(file ? `Hits for ${file.name}. It was not kept.` : "It is searched for and not kept.");
}

function takeUpload() {
  if (!upload.files.length) return;
  [file] = upload.files;
  upload.value = "";
  const mode = document.querySelector("#query [name=mode]:checked");
  document.getElementById("query")?.toggleAttribute("inert", true); // it is of the earlier query
  ask(new URLSearchParams(mode ? { mode: mode.value } : {}), "answer");
}

function searchWithin(box) {
  document.getElementById("box").value = box.join(",");
  document.getElementById("query").requestSubmit();
}

function drawBox(canvas, down) {
  const frame = canvas.getBoundingClientRect();
  const { width, height } = canvas.viewBox.baseVal;
  const within = (fraction) => Math.min(Math.max(fraction, 0), 1);
  const pixelAt = ({ clientX, clientY }) => [
    Math.round(width * within((clientX - frame.left) / frame.width)),
    Math.round(height * within((clientY - frame.top) / frame.height)),
  ];
  const boxTo = (event) => {
    const [[x, y], [u, v]] = [pixelAt(down), pixelAt(event)];
    return [Math.min(x, u), Math.min(y, v), Math.abs(x - u), Math.abs(y - v)];
  };
  const isDrag = (event) => Math.min(Math.abs(event.clientX - down.clientX), Math.abs(event.clientY - down.clientY)) >= SMALLEST_DRAG;

  canvas.setPointerCapture(down.pointerId);
  canvas.onpointermove = (event) => {
    if (isDrag(event)) ["x", "y", "width", "height"].forEach((name, index) => canvas.firstChild.setAttribute(name, boxTo(event)[index]));
  };
  canvas.onpointerup = (event) => {
    canvas.onpointermove = canvas.onpointerup = null;
    if (isDrag(event)) searchWithin(boxTo(event));
  };
}

if (upload) {
  upload.addEventListener("change", takeUpload);
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    ask(new URLSearchParams(new FormData(event.target, event.submitter)), "hits");
  });
  document.addEventListener("change", ({ target }) => target.name === "mode" && target.form.requestSubmit());
  document.addEventListener("click", ({ target }) => target.id === "whole" && searchWithin([]));
  document.addEventListener("pointerdown", (event) => {
    const canvas = event.target.closest("#canvas");
    if (canvas && event.button === 0) drawBox(canvas, event);
  });
  takeUpload(); // a file may have been chosen before this script arrived
}
