// Refreshing a live page. Only what has changed is touched, so selections, open menus and scrolling all stay.

import { fetchPage } from "./pages.js";

const PATIENCE_MS = 8000;
const SIGNED_OUT = "The dashboard asks for its token again, so this page may be out of date. Open /?token=TOKEN.";
const SILENT = "The dashboard does not answer, so this page may be out of date.";

function patch(node, fresh) {
  if (node.nodeName !== fresh.nodeName || node.id !== fresh.id) return node.replaceWith(fresh);
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  const chosen = node.matches("select") && node.value;
  patchAttributes(node, fresh);
  const [children, freshChildren] = [[...node.childNodes], [...fresh.childNodes]];
  freshChildren.forEach((child, index) => (index < children.length ? patch(children[index], child) : node.append(child)));
  children.slice(freshChildren.length).forEach((child) => child.remove());
  if (chosen && node.value !== chosen) node.value = chosen;
}

function patchAttributes(element, fresh) {
  for (const name of new Set([...element.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === element.getAttribute(name)) continue; // the reader opens details
    if (value === null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}

async function refresh(main) {
  const options = { signal: AbortSignal.timeout(PATIENCE_MS) };
  const { status, page } = await fetchPage(location.href, options).catch(() => ({}));
  const isAnswer = status === 200 || status === 404; // the run may have been removed
  const problem = status === 401 ? SIGNED_OUT : (page?.getElementById("error")?.textContent ?? SILENT);
  Object.assign(document.getElementById("offline"), { hidden: isAnswer, textContent: isAnswer ? "" : problem });
  if (isAnswer) {
    document.title = page.title;
    patch(main, page.querySelector("main"));
    document.dispatchEvent(new Event("refreshed"));
  }
}

for (let main; (main = document.querySelector("main[data-live]")); ) {
  await new Promise((resolve) => setTimeout(resolve, 1000 * main.dataset.live));
  if (!document.hidden) await refresh(main);
}
