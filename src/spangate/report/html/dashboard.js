
// Loads pages from the server. On a live dashboard, it keeps them up to date and sends reviews.

const liveStatus = document.getElementById("status"); // `spangate view` has none
const offlineNotice = document.getElementById("offline");
const POLL_INTERVAL_MS = 1500;
const POLL_TIMEOUT_MS = 5000;
const PAGE_TIMEOUT_MS = 60000;
const READERS_ATTRIBUTES = ["open", "data-current"]; // the reader sets these, and not the server
let etag = "";
let isConnected = true;
let isLoading = false; // a page that the reader asked for

// Returns the document at the current address, or null if it has not changed or cannot be had.
async function fetchDocument(knownEtag, timeoutMs) {
  const number = navigations;
  // Without the user and password, which `fetch` refuses in a URL.
  const url = location.origin + location.pathname + location.search;
  try {
    const headers = knownEtag ? { "If-None-Match": knownEtag } : {};
    const reply = await fetch(url, { headers, signal: AbortSignal.timeout(timeoutMs) });
    const html = await reply.text();
    isConnected = reply.headers.has("ETag");
    if (!isConnected || reply.status === 304 || number !== navigations) return null;
    etag = reply.headers.get("ETag");
    return new DOMParser().parseFromString(html, "text/html");
  } catch {
    isConnected = false;
    return null;
  } finally {
    showStatus();
  }
}

function showStatus() {
  if (!liveStatus) return;
  const word = !isConnected ? "Disconnected" : getSelection().isCollapsed ? "Live" : "Paused";
  if (liveStatus.textContent !== word) liveStatus.textContent = liveStatus.className = word;
}

// Makes a node like another. What both have stays in place, with its focus, scroll and selection.
function patch(node, fresh) {
  if (node.isEqualNode(fresh) || node.matches?.("output")) return;
  if (node.nodeType !== Node.ELEMENT_NODE) return void (node.nodeValue = fresh.nodeValue);
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (READERS_ATTRIBUTES.includes(name)) continue;
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
    else if (node.getAttribute(name) !== fresh.getAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
  }
  patchChildren(node, fresh);
}

function patchChildren(parent, freshParent) {
  const [old, fresh] = [parent, freshParent].map(indexChildren);
  for (const [key, child] of old) if (!fresh.has(key)) child.remove();
  let next = parent.firstChild;
  for (const [key, child] of fresh) {
    const kept = old.get(key);
    if (kept) patch(kept, child);
    if (kept === next) next = next.nextSibling;
    else parent.insertBefore(kept ?? child, next);
  }
}

// Returns a node's children by their id or key, or else by their kind and their place among those.
function indexChildren(parent) {
  const counts = new Map();
  return new Map(
    [...parent.childNodes].map((child) => {
      const name = child.id || child.dataset?.key || `${child.nodeName}.${child.classList?.[0]}`;
      counts.set(name, (counts.get(name) ?? 0) + 1);
      return [`${name} ${counts.get(name)}`, child];
    }),
  );
}

// Runs a change, and then scrolls so that what is being read is where it was.
function keepInPlace(change) {
  const isInView = (each) => {
    const { top, bottom } = each.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  };
  const selectors = ["[data-current]", ".call[open]", "tr:hover", ...(scrollY ? [".step, tr, h2"] : [])];
  const anchor = selectors.flatMap((each) => [...main.querySelectorAll(each)]).find(isInView);
  const before = anchor?.getBoundingClientRect().top;
  change();
  if (!anchor?.isConnected) return;
  const target = scrollY + anchor.getBoundingClientRect().top - before;
  if (target + innerHeight > document.documentElement.scrollHeight) {
    main.style.minHeight = `${target + innerHeight}px`;
  }
  scrollTo(0, target);
}

function patchFrame(fresh) {
  for (const id of ["views", "menus", "notes"]) patchChildren(document.getElementById(id), fresh.getElementById(id));
}

async function loadPage() {
  const number = navigations;
  isLoading = true;
  main.setAttribute("aria-busy", "true");
  // A live page that takes longer is tried again by `poll`, which says that it is disconnected.
  const fresh = await fetchDocument("", liveStatus ? 3 * POLL_TIMEOUT_MS : PAGE_TIMEOUT_MS);
  if (number !== navigations) return null;
  isLoading = false;
  main.removeAttribute("aria-busy");
  // Figures must never stand under filters that are not theirs.
  [main.hidden, offlineNotice.hidden] = [!fresh, Boolean(fresh)];
  if (!fresh) return null;
  patchFrame(fresh);
  const page = new DocumentFragment();
  page.append(...fresh.getElementById("main").childNodes);
  return page;
}

async function refresh() {
  const fresh = await fetchDocument(main.hidden ? "" : etag, POLL_TIMEOUT_MS);
  if (!fresh) return;
  if (main.hidden) return showPage();
  if (!getSelection().isCollapsed) return void (etag = "");
  completeLinks(fresh.getElementById("main"));
  keepInPlace(() => {
    patchFrame(fresh);
    patchChildren(main, fresh.getElementById("main"));
    updateControls();
  });
}

async function poll() {
  const start = performance.now();
  if (!document.hidden && !isLoading) await refresh();
  // A slow server is polled less often, to leave it time for receiving spans.
  const took = isConnected ? Math.min(performance.now() - start, POLL_INTERVAL_MS) : 0;
  setTimeout(poll, Math.max(POLL_INTERVAL_MS, 4 * took));
}

async function sendReview(review, passed) {
  const { step, note, outcome } = review.elements;
  const body = { run_id: review.dataset.runId, passed, note: note.value.trim() || null };
  if (!passed && step.value) body.step = Number(step.value);
  const url = location.origin + location.pathname.replace(/[^/]*$/, "v1/reviews");
  review.inert = true;
  outcome.value = "Saving…";
  try {
    const headers = { "Content-Type": "application/json" };
    const signal = AbortSignal.timeout(PAGE_TIMEOUT_MS);
    const reply = await fetch(url, { method: "POST", headers, body: JSON.stringify(body), signal });
    if (!reply.ok) return void (outcome.value = `Not saved: ${(await reply.json()).message}`);
    review.reset();
    outcome.value = `Saved as ${passed ? "passed" : "failed"}.`;
    const next = review.querySelector("[data-key=s]")?.getAttribute("href");
    if (next && review.isConnected) await followLink(next);
  } catch {
    outcome.value = "Not saved: the server did not answer.";
  } finally {
    review.inert = false;
  }
}

main.addEventListener("submit", (event) => event.preventDefault());
main.addEventListener("click", ({ target }) => {
  const button = target.closest("#review [data-passed]");
  if (button) sendReview(button.form, button.dataset.passed === "true");
});
main.addEventListener("stepchosen", ({ detail }) => {
  const review = document.getElementById("review");
  if (review) review.elements.step.value = detail;
});
addEventListener("keydown", (event) => {
  const review = document.querySelector("#review.queued:not([inert])");
  if (!review || isLoading || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea")) {
    if (event.key === "Escape" || event.key === "Enter") event.target.blur();
    return;
  }
  const control = [...review.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key);
  if (!control) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
});

document.addEventListener("selectionchange", showStatus);
if (liveStatus) setTimeout(poll, POLL_INTERVAL_MS);
completeLinks(main);
updateControls();
revealStep({ scroll: true });
