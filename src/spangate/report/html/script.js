// Navigates between pages that Python rendered. It computes no figure and builds no markup from data.
"use strict";

const main = document.getElementById("main");
const form = document.getElementById("filters");
const index = document.getElementById("index"); // only a saved report has one
const reportTitle = document.title;
const linkPrefix = index ? "#/" : "./";
const POLL_INTERVAL_MS = 1500;

function parseAddress(address) {
  const [view, query] = address.split(/\?(.*)/s);
  return { view, query: new URLSearchParams(query) };
}

// The query is sorted, so that a page has only one address.
function formatAddress({ view, query }) {
  query.sort();
  return String(query) ? `${view}?${query}` : view;
}

function currentAddress() {
  if (index) return parseAddress(location.hash.replace(/^#\/?/, ""));
  return parseAddress(location.pathname.split("/").pop() + location.search);
}

function parseHtml(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

// An option's value is "" for "All", and otherwise starts with "=", as a label may be empty too.
const filterMenus = () => form.querySelectorAll("select");

// Makes the title, the tabs and the filters match the address.
function updateHeader() {
  const { view, query } = currentAddress();
  const filters = new URLSearchParams();
  for (const menu of filterMenus()) {
    const name = menu.dataset.filter;
    const value = query.has(name) ? `=${query.get(name)}` : "";
    if (![...menu.options].some((option) => option.value === value)) {
      menu.add(new Option(value.slice(1), value));
    }
    menu.value = value;
    menu.classList.toggle("chosen", value !== "");
    if (value) filters.set(name, value.slice(1));
  }
  form.querySelector("button").hidden = !String(filters);
  form.hidden = true;
  for (const tab of document.querySelectorAll("#views a")) {
    const takesFilters = "filtered" in tab.dataset;
    const tabView = parseAddress(tab.getAttribute("href").slice(linkPrefix.length)).view;
    const address = takesFilters ? formatAddress({ view: tabView, query: filters }) : tabView;
    tab.setAttribute("href", linkPrefix + address);
    tab.ariaCurrent = tabView === view ? "page" : null;
    if (tabView === view && takesFilters) form.hidden = filterMenus().length === 0;
  }
  for (const slot of main.querySelectorAll("[data-origin]")) slot.textContent = location.origin;
  document.title = `${main.querySelector("h1").textContent.trim()} · ${reportTitle}`;
}

// Scrolls to the step that the address names and focuses it. Returns whether there is one.
function revealStep() {
  const step = document.getElementById(`step-${currentAddress().query.get("step")}`);
  if (!step) return false;
  if (step.getBoundingClientRect().bottom > innerHeight) step.scrollIntoView({ block: "center" });
  step.querySelector("summary").focus({ preventScroll: true });
  return true;
}

// Shows pages from the bundle that page_bundle.py wrote. Returns the function that navigates.
function startSavedReport() {
  const places = new Map(); // by address: a block and, if that is compressed, a position in it
  for (const entry of index.content.textContent.split(" ")) {
    const [place, address] = entry.split(/\/(.*)/s);
    places.set(formatAddress(parseAddress(address)), place.split(":"));
  }

  async function readHtml(address) {
    const [number, position] = places.get(address) ?? places.get("no-page");
    const block = document.getElementById(`block-${number}`);
    if (position === undefined) return block.innerHTML;
    const bytes = Uint8Array.from(atob(block.textContent), (letter) => letter.charCodeAt(0));
    const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    return (await new Response(text).json())[position];
  }

  const readPage = async (address) => parseHtml(await readHtml(address));

  // Rows stay text until a list needs them, since parsing them all is slow.
  let rows;
  const readRows = () => (rows ??= readHtml("rows").then((html) => html.split(/(?=<tr>)/).slice(1)));
  const findRunId = (row) => new URLSearchParams(row.match(/run\?([^"&]*)/)[1]).get("id");

  async function buildMissingTimeline(runId) {
    const row = (await readRows()).find((each) => findRunId(each) === runId);
    if (!row) return readPage("no-page");
    const page = await readPage("no-timeline");
    page.querySelector("[data-run-id]").textContent = runId;
    page.querySelector("tbody").append(parseHtml(row));
    return page;
  }

  async function buildPage({ view, query }) {
    query.delete("step");
    const address = formatAddress({ view, query });
    if (view === "run" && !places.has(address)) return buildMissingTimeline(query.get("id"));
    const page = await readPage(address);
    for (const body of page.querySelectorAll("[data-rows]")) {
      const all = await readRows();
      const listed = body.dataset.rows.match(/\d+/g).map((number) => all[number]);
      body.append(parseHtml(listed.join("")));
    }
    return page;
  }

  // Disables each option that would select no run, or pages that the file has left out.
  function disableMissingChoices() {
    for (const option of form.querySelectorAll("option:not([value=''])")) {
      const query = new URLSearchParams();
      for (const menu of filterMenus()) {
        const { value } = menu === option.parentElement ? option : menu;
        if (value) query.set(menu.dataset.filter, value.slice(1));
      }
      option.disabled = !places.has(formatAddress({ view: "", query }));
    }
  }

  async function showPage({ moveFocus }) {
    const requested = location.hash;
    const page = await buildPage(currentAddress());
    if (requested !== location.hash) return;
    main.replaceChildren(page);
    updateHeader();
    disableMissingChoices();
    scrollTo(0, history.state?.top ?? 0);
    if (revealStep() || !moveFocus || form.contains(document.activeElement)) return;
    main.focus({ preventScroll: true });
  }

  history.scrollRestoration = "manual";
  addEventListener("click", ({ target }) => {
    history.replaceState({ top: scrollY }, "");
    // A link to the current address fires no hashchange.
    if (target.closest("a")?.href === location.href) setTimeout(revealStep);
  });
  addEventListener("hashchange", () => showPage({ moveFocus: true }));
  if (formatAddress(currentAddress())) showPage({ moveFocus: false });
  else disableMissingChoices();
  return (address) => (location.hash = linkPrefix + address);
}

// Keeps the page up to date with the server. Returns the function that navigates.
function startDashboard() {
  const status = document.getElementById("status");
  const parts = ["views", "filters", "main", "notes"].map((id) => document.getElementById(id));
  const shownHtml = new Map(parts.map((part) => [part, part.innerHTML]));
  let etag = "";

  // Replaces a part's content, and keeps the focus and the open steps where they were.
  function updatePart(part, fresh) {
    if (shownHtml.get(part) === fresh.innerHTML) return;
    shownHtml.set(part, fresh.innerHTML);
    const controls = () => [...part.querySelectorAll("a, select, summary")];
    const identify = (each) => each.getAttribute("href") ?? each.dataset.filter ?? each.textContent;
    const focused = controls().find((control) => control === document.activeElement);
    const open = new Set([...part.querySelectorAll("details[open] > summary")].map(identify));
    part.replaceChildren(...fresh.childNodes);
    for (const summary of part.querySelectorAll("summary")) {
      summary.parentElement.open = open.has(identify(summary));
    }
    const successor = focused && controls().find((each) => identify(each) === identify(focused));
    successor?.focus({ preventScroll: true });
  }

  async function refresh(knownEtag = "") {
    const requested = location.href;
    try {
      // Without the user and password, which `fetch` refuses in a URL.
      const url = location.origin + location.pathname + location.search;
      const reply = await fetch(url, { headers: knownEtag ? { "If-None-Match": knownEtag } : {} });
      if (reply.headers.has("ETag") && reply.status !== 304) {
        const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
        if (requested !== location.href) return;
        etag = reply.headers.get("ETag");
        for (const part of parts) updatePart(part, fresh.getElementById(part.id));
        updateHeader();
      }
      showStatus(reply.headers.has("ETag"));
    } catch {
      showStatus(false);
    }
  }

  function showStatus(isConnected) {
    const word = isConnected ? "Live" : "Disconnected";
    if (status.textContent !== word) status.textContent = word;
    status.classList.toggle("lost", !isConnected);
  }

  async function poll() {
    const start = performance.now();
    if (!document.hidden && getSelection().isCollapsed) await refresh(etag);
    // A slow server is polled less often, to leave it time for receiving spans.
    const took = Math.min(performance.now() - start, POLL_INTERVAL_MS);
    setTimeout(poll, Math.max(POLL_INTERVAL_MS, 8 * took));
  }

  setTimeout(poll, POLL_INTERVAL_MS);
  addEventListener("popstate", () => refresh());
  revealStep();
  return (address) => {
    history.pushState(null, "", linkPrefix + address);
    refresh();
  };
}

const navigate = index ? startSavedReport() : startDashboard();

function applyFilters({ clear }) {
  const { view, query } = currentAddress();
  query.delete("page");
  for (const menu of filterMenus()) {
    if (menu.value && !clear) query.set(menu.dataset.filter, menu.value.slice(1));
    else query.delete(menu.dataset.filter);
  }
  navigate(formatAddress({ view, query }));
}

form.addEventListener("change", () => applyFilters({ clear: false }));
form.addEventListener("reset", () => applyFilters({ clear: true }));
document.querySelector(".skip").addEventListener("click", () => main.focus());
updateHeader();
