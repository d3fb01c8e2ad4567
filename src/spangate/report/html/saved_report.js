
// Reads pages from the bundle that saved_pages.py wrote, and puts lists of runs together from rows.

const index = document.getElementById("index");
const runsPerPage = Number(document.body.dataset.runsPerPage);
const stepsPerPage = Number(document.body.dataset.stepsPerPage);
const listKinds = document.body.dataset.listKinds.split(" ");
const places = new Map(); // by address: a block and, if that is compressed, a position in it
for (const entry of index.content.textContent.split(" ")) {
  const [place, address] = entry.split(/\/(.*)/s);
  places.set(formatAddress(parseAddress(address)), place.split(":"));
}

const toAddress = (view, pairs) => formatAddress({ view, query: new URLSearchParams(pairs) });
const formatCount = (count) => count.toLocaleString("en-US");

function parseHtml(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

async function readEntry(address) {
  const [number, position] = places.get(address);
  const block = document.getElementById(`block-${number}`);
  if (position === undefined) return block.innerHTML;
  const text = atob(block.textContent);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(stream).json())[position];
}

// Returns the first of these pages that the file holds.
async function readPage(...addresses) {
  const address = addresses.find((each) => places.has(each));
  return address === undefined ? null : parseHtml(await readEntry(address));
}

// Returns the page that says why another is missing.
async function readStandIn(name) {
  return (await readPage("stand-ins")).querySelector(`[data-stand-in="${name}"]`).content;
}

let listing; // rows stay text until a list shows them, since parsing them all is slow
const readListing = () => (listing ??= readEntry("listing"));

// Returns the numbers of the rows that an address lists, in their order.
async function selectRows(query) {
  const { lists, texts, ranks } = await readListing();
  const findList = (name, value) => lists.find((each) => each[0] === name && each[1] === value)?.[2] ?? [];
  const kind = listKinds.find((name) => query.has(name)) ?? "";
  const filters = listFilters(query).map((filter) => new Set(findList(...filter)));
  const words = (query.get("q") ?? "").toLowerCase().split(/\s+/);
  const rows = findList(kind, query.get(kind) ?? "").filter(
    (row) => filters.every((each) => each.has(row)) && words.every((word) => texts[row].includes(word)),
  );
  const [, minus, column] = (query.get("sort") ?? "").match(/(-?)(.*)/s);
  if (!Object.hasOwn(ranks, column)) return rows;
  const rank = (row) => (ranks[column][row] ?? NaN) * (minus ? -1 : 1) || Number.MAX_SAFE_INTEGER;
  return rows.sort((one, other) => rank(one) - rank(other));
}

async function fillList(page, rows, query) {
  const pageCount = Math.max(Math.ceil(rows.length / runsPerPage), 1);
  const number = Math.min(Math.max(parseInt(query.get("page")) || 1, 1), pageCount);
  const start = (number - 1) * runsPerPage;
  const shown = rows.slice(start, start + runsPerPage);
  const html = (await readListing()).rows;
  page.querySelector(".runs tbody").append(parseHtml(shown.map((row) => html[row]).join("")));
  const slots = {
    count: formatCount(rows.length),
    noun: rows.length === 1 ? "run" : "runs",
    name: query.get(listKinds.find((name) => query.has(name))),
    search: query.has("q") ? ` for “${query.get("q")}”` : "",
    range: `Runs ${formatCount(start + 1)} to ${formatCount(start + shown.length)} of ${formatCount(rows.length)}`,
  };
  for (const slot of page.querySelectorAll("[data-slot]")) slot.textContent = slots[slot.dataset.slot];
  for (const [rel, target] of [["prev", number - 1], ["next", number + 1]]) {
    const link = page.querySelector(`[rel=${rel}]`);
    if (target < 1 || target > pageCount) link.remove();
    else link.setAttribute("href", linkPrefix + changeAddress({ page: target }, "runs"));
  }
  if (pageCount === 1) page.querySelector(".pager").remove();
  page.querySelector(rows.length ? "[data-if-empty]" : "[data-unless-empty]").remove();
  return page;
}

async function buildRunPage(query) {
  const wanted = query.get("id") ?? "";
  const read = async (id) => {
    const own = [["id", id], ...[...query].filter(([name]) => name === "show")];
    const page = query.get("page") ?? Math.ceil(query.get("step") / stepsPerPage);
    const found = await readPage(toAddress("run", [...own, ["page", page]]), toAddress("run", own));
    const shown = found?.querySelector("[data-page]").dataset.page;
    return found && query.has("page") && shown !== page ? readStandIn("no-page") : found;
  };
  if (places.has(toAddress("run", [["id", wanted]]))) return (await read(wanted)) ?? readStandIn("no-page");
  const { ids } = await readListing();
  const matches = [...ids.keys()].filter((row) => wanted && ids[row].startsWith(wanted));
  const row = ids.includes(wanted) ? ids.indexOf(wanted) : matches.length === 1 ? matches[0] : null;
  if (row === null) return readStandIn("no-run");
  return (await read(ids[row])) ?? fillList(await readStandIn("no-timeline"), [row], query);
}

async function loadPage({ view, query }) {
  if (view === "run") return buildRunPage(query);
  if (view === "runs") {
    const kind = listKinds.find((name) => query.has(name));
    const own = kind ? [toAddress(view, [[kind, query.get(kind)]]), toAddress(view, [[kind, ""]])] : [];
    return fillList(await readPage(...own, view), await selectRows(query), query);
  }
  const tab = [...document.querySelectorAll("#views a")].find((a) => a.dataset.view === (view || "overview"));
  if (!tab) return readStandIn("no-page");
  const filters = "filtered" in tab.dataset ? listFilters(query) : [];
  const own = [...query].filter(([name, value]) => optionNames.has(name) && `${name}=${value}` !== "page=1");
  const page = await readPage(toAddress(view, [...filters, ...own]));
  if (page || !filters.length) return page ?? readStandIn("no-page");
  const rows = await selectRows(new URLSearchParams(filters));
  return rows.length ? fillList(await readStandIn("no-figures"), rows, query) : readStandIn("no-runs");
}

if (formatAddress(currentAddress())) showPage();
else updateControls();
