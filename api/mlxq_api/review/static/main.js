// Puts the page together, switches among its views, and keeps its progress current.

import { Audit } from "./audit.js";
import { byId, number, tell } from "./dom.js";
import { listenToKeys } from "./keys.js";
import { List } from "./list.js";
import { Reviewing } from "./reviewing.js";
import { get, post } from "./server.js";

const POLL_MILLISECONDS = 2000;
const QUICKLY_RANKED = 5000;
const CHANGED = "This row has changed in another tab, in the table or by a run.";

let counts = {};

const page = {
  shown: "review",

  go(name, searches = false) {
    reviewing.view.finishEditing();
    this.show(name === "review" && !reviewing.view.row ? "done" : name);
    if (name === "list") {
      list.filter = reviewing.filter;
      list.load().then(() => searches || list.move(1));
      byId("search").focus();
      byId("search").select();
    } else if (name === "audit") {
      byId("audit-title").focus();
      audit.load();
    } else if (reviewing.view.row) reviewing.view.focus();
    else reviewing.begin(counts.sample ? "sample" : "to_review");
  },

  show(name) {
    this.shown = name;
    for (const id of ["review", "done", "list", "audit"]) byId(id).hidden = id !== name;
    for (const button of document.querySelectorAll("nav button")) {
      button.setAttribute("aria-current", button.dataset.view === (name === "done" ? "review" : name));
    }
  },
};

const reviewing = new Reviewing(({ row, progress }) => {
  showProgress(progress);
  if (row) return page.show("review");
  if (reviewing.filter === "sample" && !counts.sample) {
    reviewing.filter = "to_review";
    page.show("audit");
    byId("audit-title").focus();
    return audit.load();
  }
  const isAll = !counts.to_review && !counts.sample;
  const coming = progress.ranked != null || progress.is_unfinished;
  byId("done-title").textContent = isAll ? "Nothing is left to review" : "That was the last of these rows";
  byId("done-text").textContent =
    `${number(counts.approved)} rows are approved, and ${number(counts.accepted)} are accepted.` +
    (counts.approved_failing ? ` ${number(counts.approved_failing)} of the approved ones fail a check. Rows lists them.` : "") +
    (coming ? " More will appear here as they get their answers." : "");
  page.show("done");
  byId("done-title").focus();
});

const list = new List((id, filter, search) => {
  Object.assign(reviewing, { filter, search });
  reviewing.open(id);
});
const audit = new Audit(() => reviewing.begin("sample"));

function showProgress(progress) {
  counts = Object.fromEntries(progress.filters.map(({ id, count }) => [id, count]));
  const isSample = reviewing.filter === "sample" && progress.sample > 0;
  const [done, all] = isSample ? [progress.sample - counts.sample, progress.sample] : [counts.approved + counts.accepted, progress.rows];
  const ranking = progress.ranked == null || progress.rows < QUICKLY_RANKED ? "" : ` · ranking, ${Math.floor((100 * progress.ranked) / progress.rows)}%`;
  const running = !ranking && progress.is_unfinished ? ` · ${number(counts.all)} answered` : "";
  Object.assign(byId("bar"), { max: Math.max(1, all), value: done });
  byId("count").textContent = `${number(done)} of ${number(all)} ${isSample ? "in the sample" : "rows"} done${ranking}${running}`;
  byId("name").textContent = progress.name;
  document.title = `${progress.name} · mlxq review`;
  const { title, count } = progress.filters.find(({ id }) => id === reviewing.filter);
  const searching = reviewing.search && `${title}, with "${reviewing.search}"`;
  const left = reviewing.filter === "to_review" ? `${number(count)} left, the least sure first` : `${title}: ${number(count)}`;
  byId("queue").textContent = searching || (isSample ? "The scores are hidden. Check every field." : left);
  showProblem(progress.problem);
  list.showFilters(progress.filters);
}

function showProblem(message) {
  if (byId("problem").textContent !== (message ?? "")) byId("problem").textContent = message ?? "";
  byId("problem").hidden = !message;
}

/** A row that has changed is not replaced in view, or a key could approve what nobody has seen. */
async function poll() {
  const { row } = reviewing.view;
  try {
    const { progress, version } = await get("progress", { row: row?.id });
    if (reviewing.pending || row !== reviewing.view.row) return;
    showProgress(row && version !== row.version ? { ...progress, problem: `${CHANGED} Press R to load it again.` } : progress);
    const isWaiting = page.shown === "done" && !reviewing.search && reviewing.filter === "to_review";
    if (isWaiting && (counts.to_review || counts.sample)) page.go("review");
  } catch (error) {
    showProblem(error.message);
  } finally {
    setTimeout(poll, POLL_MILLISECONDS);
  }
}

async function updateTable() {
  reviewing.view.finishEditing();
  byId("update").disabled = true;
  try {
    await reviewing.settled();
    tell("Writing the table…");
    await post("table");
    for (let wait = 30; ; wait = Math.min(500, 2 * wait)) {
      const { is_running, error, message, notices } = (await get("progress")).progress.table;
      if (!is_running) return tell(error || [message, ...notices].join(" "), Boolean(error));
      await new Promise((resolve) => setTimeout(resolve, wait));
    }
  } catch (error) {
    tell(error.message, true);
  } finally {
    byId("update").disabled = false;
  }
}

const { view } = reviewing;
const clicks = {
  approve: () => reviewing.leaving || reviewing.approve(),
  skip: () => reviewing.leaving || reviewing.skip(),
  undo: () => reviewing.undo(),
  "done-undo": () => reviewing.undo(),
  unapprove: () => reviewing.decide({ kind: "unapprove" }),
  update: updateTable,
  "done-update": updateTable,
  "as-text": () => view.toggleText(),
  "zoom-in": () => view.source.zoom(1.25),
  "zoom-out": () => view.source.zoom(0.8),
  "show-help": () => byId("help").showModal(),
  "close-help": () => byId("help").close(),
};
for (const [id, act] of Object.entries(clicks)) {
  // The second half of a double click would decide on the next row.
  byId(id).addEventListener("click", (event) => (id === "approve" && event.detail > 1) || act());
}
for (const button of document.querySelectorAll("[data-view]")) {
  button.addEventListener("click", () => page.go(button.dataset.view));
}
addEventListener("beforeunload", (event) => (reviewing.pending || view.editor?.value) && event.preventDefault());
listenToKeys(page, reviewing, list);

await poll();
reviewing.begin(counts.sample ? "sample" : "to_review");
