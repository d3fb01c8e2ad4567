// Navigates between pages that Python rendered. It computes no figure and builds no markup from data.
// It is followed by saved_report.js or dashboard.js, either of which defines `loadPage`.
"use strict";

const main = document.getElementById("main");
const form = document.getElementById("filters");
const searchBox = document.getElementById("search");
const { linkPrefix, options, reportTitle } = document.body.dataset;
const optionNames = new Set(options.split(" ")); // any other name in an address is a filter
const SEARCH_DELAY_MS = 200;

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
  if (linkPrefix === "#/") return parseAddress(location.hash.replace(/^#\/?/, ""));
  return parseAddress(location.pathname.split("/").pop() + location.search);
}

// Returns the current address with some names set, or removed by null.
function changeAddress(changes, view = currentAddress().view) {
  const { query } = currentAddress();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) query.delete(name);
    else query.set(name, value);
  }
  return formatAddress({ view, query });
}

const listFilters = (query) => [...query].filter(([name]) => !optionNames.has(name));
const filterMenus = () => document.querySelectorAll("#filters select");

// Makes links keep the filters, and those that switch between lists keep the search and order too.
function completeLinks(root) {
  const current = currentAddress().query;
  for (const link of root.querySelectorAll(`a[href^="${linkPrefix}"]:not([data-clears])`)) {
    const { view, query } = parseAddress(link.getAttribute("href").slice(linkPrefix.length));
    if (link.closest("header")) for (const [name] of listFilters(query)) query.delete(name);
    const kept = link.closest("[data-keeps]")?.dataset.keeps.split(" ") ?? [];
    for (const [name, value] of current) {
      if (!query.has(name) && (kept.includes(name) || !optionNames.has(name))) query.set(name, value);
    }
    link.setAttribute("href", linkPrefix + formatAddress({ view, query }));
  }
}

// Makes the title, the tabs, the filters and the column headings match the address.
function updateControls() {
  const { view, query } = currentAddress();
  for (const menu of filterMenus()) {
    // An option's value is "" for "All", and otherwise starts with "=", as a label may be empty.
    const value = query.has(menu.dataset.filter) ? `=${query.get(menu.dataset.filter)}` : "";
    if (![...menu.options].some((option) => option.value === value)) {
      menu.add(new Option(value.slice(1), value));
    }
    if (menu.value !== value) menu.value = value;
    menu.classList.toggle("chosen", value !== "");
  }
  document.getElementById("clear").hidden = !listFilters(query).length && !query.has("q");
  if (document.activeElement !== searchBox) searchBox.value = query.get("q") ?? "";
  for (const tab of document.querySelectorAll("#views a")) {
    if (tab.dataset.view === (view || "overview")) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
  form.hidden = !document.querySelector("#views [aria-current][data-filtered]");
  for (const button of main.querySelectorAll("[data-sort]")) {
    const { sort } = button.dataset;
    const order = { [sort]: "ascending", [`-${sort}`]: "descending" }[query.get("sort")];
    button.parentElement.setAttribute("aria-sort", order ?? "none");
  }
  for (const slot of main.querySelectorAll("[data-origin]")) slot.textContent = location.origin;
  completeLinks(document.querySelector("header"));
  document.title = `${main.querySelector("h1").textContent.trim()} · ${reportTitle}`;
}

function markStep(step) {
  main.querySelector("[data-current]")?.removeAttribute("data-current");
  step.setAttribute("data-current", "");
}

// Opens, marks and focuses the step that the address names, or else the one that went wrong.
function revealStep({ scroll }) {
  const number = currentAddress().query.get("step") ?? main.querySelector("[data-focus]")?.dataset.focus;
  const step = document.getElementById(`step-${number}`);
  if (!step) return false;
  markStep(step);
  const own = step.querySelector(":scope > details.call");
  for (let fold = own ?? step.closest("details"); fold; fold = fold.parentElement.closest("details")) {
    fold.open = true;
  }
  const { top, bottom, height } = step.getBoundingClientRect();
  if (scroll && (top < 0 || bottom > innerHeight)) {
    step.scrollIntoView({ block: height > 0.7 * innerHeight ? "start" : "center" });
  }
  (own ?? step).querySelector("summary, a").focus({ preventScroll: true });
  return true;
}

let navigations = 0; // so that a page which loads late does not replace a later one

async function showPage() {
  const number = ++navigations;
  const focusedSort = document.activeElement.dataset?.sort;
  const page = await loadPage(currentAddress());
  if (number !== navigations) return;
  if (page) {
    completeLinks(page);
    main.replaceChildren(page);
    main.style.minHeight = "";
  }
  updateControls();
  const top = history.state?.top;
  scrollTo(0, top ?? 0);
  if (revealStep({ scroll: top === undefined }) || form.contains(document.activeElement)) return;
  (main.querySelector(`[data-sort="${focusedSort}"]`) ?? main).focus({ preventScroll: true });
}

function navigate(address, { replace = false } = {}) {
  history.replaceState({ top: scrollY }, "");
  history[replace ? "replaceState" : "pushState"](null, "", linkPrefix + address);
  return showPage();
}

// Makes the address name a step of this page, without loading it again.
function chooseStep(step) {
  const number = step.id.slice("step-".length);
  history.replaceState(null, "", linkPrefix + changeAddress({ step: number }));
  markStep(step);
  main.dispatchEvent(new CustomEvent("stepchosen", { detail: number }));
}

function followLink(href) {
  const { view, query } = parseAddress(href.slice(linkPrefix.length));
  const current = currentAddress();
  const step = document.getElementById(`step-${query.get("step")}`);
  const isHere = ["id", "show"].every((name) => query.get(name) === current.query.get(name));
  if (!(step && isHere)) return navigate(formatAddress({ view, query }));
  chooseStep(step);
  revealStep({ scroll: true });
}

function sortBy({ sort, first }) {
  const order = currentAddress().query.get("sort");
  const next = order === sort ? `-${sort}` : order === `-${sort}` ? sort : first + sort;
  navigate(changeAddress({ sort: next, page: null }, "runs"));
}

function search() {
  const { view, query } = currentAddress();
  const changes = { q: searchBox.value.trim() || null, page: null };
  if (changes.q === query.get("q")) return;
  if (view !== "runs") changes.sort = null;
  navigate(changeAddress(changes, "runs"), { replace: query.has("q") });
}

addEventListener("click", (event) => {
  const { target } = event;
  const href = target.closest("a")?.getAttribute("href");
  if (href?.startsWith(linkPrefix)) {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    followLink(href);
  } else if (target.closest("[data-sort]")) {
    sortBy(target.closest("[data-sort]").dataset);
  } else if (target.closest(".step[id] > .call:not([open]) > summary")) {
    chooseStep(target.closest(".step"));
  }
});
addEventListener("popstate", showPage);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || form.hidden || event.target.matches("input, textarea")) return;
  event.preventDefault();
  searchBox.focus();
});

let searchTimer;
searchBox.addEventListener("input", () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(search, SEARCH_DELAY_MS);
});
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("change", ({ target }) => {
  if (target === searchBox) return;
  const value = target.value ? target.value.slice(1) : null;
  navigate(changeAddress({ [target.dataset.filter]: value, page: null }));
});
form.addEventListener("reset", () => {
  const filters = listFilters(currentAddress().query).map(([name]) => [name, null]);
  navigate(changeAddress({ ...Object.fromEntries(filters), q: null, page: null }));
});
document.querySelector(".skip").addEventListener("click", () => main.focus());
history.scrollRestoration = "manual";
