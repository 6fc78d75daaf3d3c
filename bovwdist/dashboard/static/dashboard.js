// Pages are rendered on the server. This script only refreshes live ones, and sends an upload.

async function fetchPage(address, options) {
  const response = await fetch(address, options);
  return { ok: response.ok, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

function replaceKeepingState(main, fresh) {
  const focused = document.activeElement.id;
  const scrolled = [...main.querySelectorAll(".scroll, .paths")].map((part) => [part.scrollLeft, part.scrollTop]);
  for (const part of main.querySelectorAll("details[id], select[id]")) {
    const counterpart = fresh.querySelector(`#${CSS.escape(part.id)}`);
    if (counterpart) Object.assign(counterpart, part.matches("details") ? { open: part.open } : { value: part.value });
  }
  main.replaceWith(fresh);
  fresh.querySelectorAll(".scroll, .paths").forEach((part, index) => part.scrollTo(...(scrolled[index] ?? [0, 0])));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function follow() {
  for (let main; (main = document.querySelector("main[data-live]")); ) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * main.dataset.live));
    const isInUse = document.activeElement.matches("select") || !getSelection().isCollapsed;
    if (document.hidden || isInUse) continue;
    const { ok, page } = await fetchPage(location.href).catch(() => ({ ok: false }));
    document.getElementById("offline").hidden = ok;
    if (ok) {
      document.title = page.title;
      replaceKeepingState(main, page.querySelector("main"));
    }
  }
}

async function search(input) {
  const [file] = input.files;
  const status = document.getElementById("upload-status");
  const say = (text, failed) => Object.assign(status, { textContent: text, className: failed ? "note failed" : "note" });
  if (!file) return;
  say(`Searching for ${file.name}…`);
  try {
    const { ok, page } = await fetchPage(input.dataset.target, { method: "POST", body: file });
    if (ok) document.getElementById("answer").replaceWith(page.getElementById("answer"));
    say(ok ? `Hits for ${file.name}. It was not kept.` : page.getElementById("error").textContent, !ok);
  } catch {
    say("The upload failed. The file may be too large, or the dashboard may have stopped.", true);
  }
  input.value = "";
}

const upload = document.getElementById("upload");
if (upload) {
  upload.addEventListener("change", () => search(upload));
  search(upload); // a file may have been chosen before this script arrived
}
follow();
