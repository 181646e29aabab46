"use strict";
// The run's text reaches the page only through `element`, as text nodes.

const byId = (id) => document.getElementById(id);
const run = JSON.parse(byId("run").textContent);
const ITEMS_AT_FIRST = 10, ROWS_A_PAGE = 200, LONG_TEXT = 20000;
const WORST_FIRST = ["failed", "paused", "running", "degraded", "done", "cancelled", "skipped"];

// The steps as a tree. `root` stands for the run.

const root = { id: "", parts: [], graph: 0, open: true };
const steps = new Map([["", root], ...run.steps.map((step) => [step.id, Object.assign(step, { parts: [] })])]);
for (const step of run.steps) { // Parts come before their whole.
  step.whole = steps.get(step.whole) ?? root;
  step.whole.parts.push(step);
  step.problem = !["done", "skipped"].includes(step.status) || step.retries.length > 0;
  step.trouble = step.problem || step.parts.some((part) => part.trouble);
  step.open = step.trouble || step.critical;
}
const inOrder = [];
(function place(whole) {
  for (const step of whole.parts) {
    // An item is in the same graph as its whole, and `graph` is the one that a step's own parts are in.
    step.scope = step.item ? whole.scope : whole;
    const inner = run.graphs[step.scope.graph]?.subgraphs.find(([node]) => node === step.node);
    step.graph = step.parts[0]?.item ? undefined : inner?.[1];
    inOrder.push(step);
    place(step);
  }
})(root);

let selected = root, onlyNode = null;

function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  made.className = classes;
  for (const child of children) if (child) made.append(typeof child === "string" ? visible(child) : child);
  return made;
}

/** Shows as escapes the characters that are invisible, or would reverse a line. */
function visible(text) {
  return text.replace(/(?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}]/gu, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
}

function button(classes, text, action) {
  const made = element("button", classes, text);
  made.onclick = (event) => { event.stopPropagation(); action(); };
  return made;
}

const link = (step) => button("link", step.id, () => select(step, true));
const count = (number) => number.toLocaleString("en");
const badge = (status) => element("span", `badge ${status}`, status);

function select(step, reveal) {
  selected = step;
  for (let whole = step.whole; whole; whole = whole.whole) whole.open = true;
  drawGraph();
  drawDetails();
  if (reveal) drawRows();
  for (const row of byId("rows").children) row.classList.toggle("selected", row.step === step);
  if (reveal) byId("rows").querySelector(".selected")?.scrollIntoView({ block: "nearest" });
}

// The summary

function drawSummary() {
  const facts = run.facts.map(([name, value]) => element("span", "", element("span", "faint", `${name} `), value));
  const whole = button("more", "input and state", () => select(root));
  byId("summary").append(
    element("div", "line", element("h1", "", `${run.graphs[0].name}: ${run.id}`), badge(run.status), whole),
    element("div", "line", ...facts),
  );
  if (run.error) byId("summary").append(element("pre", "notice failed", run.fault && link(steps.get(run.fault)), run.fault && "  ", run.error));
  if (run.questions.length) {
    const asking = run.questions.slice(0, ITEMS_AT_FIRST).map((question) => link(steps.get(question.step)));
    const rest = run.questions.length - asking.length;
    byId("summary").append(
      element("div", "notice paused line", "Waiting for an answer:", ...asking, rest && `and ${count(rest)} more`),
    );
  }
}

// The graph: the run's own, or that of the one subgraph run which is selected or holds the selected step

function drawGraph() {
  const scope = selected.graph !== undefined && selected.parts.length ? selected : selected.scope ?? root;
  const graph = run.graphs[scope.graph] ?? { nodes: [] }, drawings = [...byId("drawings").children];
  drawings.forEach((drawing, at) => drawing.classList.toggle("current", at === scope.graph));
  const back = scope !== root && button("more", "← whole run", () => select(root));
  byId("scope").replaceChildren(element("div", "line", back, element("span", "name", scope.id)));

  const visits = new Map(graph.nodes.map((node) => [node, []]));
  for (const step of scope.parts) visits.get(step.node)?.push(step);
  const [start, end] = [graph.nodes[0], graph.nodes.at(-1)];
  const reached = new Set([start, ...scope.parts.flatMap((step) => step.next).filter((node) => node === end)]);
  const names = new Map();
  drawings[scope.graph]?.querySelectorAll(".node").forEach((box, at) => {
    const node = graph.nodes[at], own = visits.get(node);
    const status = WORST_FIRST.find((status) => own.some((step) => has(step, status)));
    names.set(box.dataset.node, node);
    box.classList.remove(...WORST_FIRST);
    if (status) box.classList.add(status);
    box.classList.toggle("taken", reached.has(node) || (own.length > 0 && status !== "skipped"));
    box.classList.toggle("selected", selected.scope === scope && selected.node === node);
    box.onclick = own.length ? () => selectNode(own, status) : null;
  });
  for (const edge of drawings[scope.graph]?.querySelectorAll(".edge") ?? []) {
    const [source, target] = [names.get(edge.dataset.source), names.get(edge.dataset.target)];
    const is = (kind) => edge.classList.contains(kind);
    const taken = source === start
      ? !is("choice") || visits.get(target).some((step) => !step.after.length)
      : visits.get(source).some((step) => step.next.includes(target) && is("error") === (step.status === "failed"));
    edge.classList.toggle("taken", taken);
  }
}

/** A map is drawn as its worst item. */
const has = (step, status) => step.status === status || step.parts.some((part) => part.item && part.status === status);

/** Goes to the node's last visit with the status that it is drawn in. The timeline lists the others. */
function selectNode(visits, status) {
  onlyNode = visits.length > 1 ? visits : null;
  select(visits.findLast((step) => has(step, status)), true);
}

// The timeline

function drawRows() {
  const text = byId("search").value.trim().toLowerCase();
  const tests = [
    text && ((step) => searchable(step).includes(text)),
    byId("only-problems").checked && ((step) => step.problem),
    byId("only-critical").checked && ((step) => step.critical),
    onlyNode && ((step) => step.scope === onlyNode[0].scope && step.node === onlyNode[0].node && !step.item),
  ].filter(Boolean);
  byId("only-node").hidden = !onlyNode;
  if (onlyNode) byId("only-node").textContent = visible(`${onlyNode[0].node}: ${count(onlyNode.length)} visits ×`);

  const rows = document.createDocumentFragment();
  if (tests.length) {
    const found = inOrder.filter((step) => tests.every((test) => test(step)));
    const shown = found.filter((step, at) => at < matches.room || step === selected);
    for (const step of shown) rows.append(row(step, 0, false));
    if (shown.length < found.length) rows.append(more(matches, found.length - shown.length, 0));
  } else {
    addParts(rows, root, 0);
  }
  if (!rows.firstChild) rows.append(element("p", "faint", tests.length ? "No step matches." : "No step has ended."));
  for (const gap of run.gaps.slice(0, ITEMS_AT_FIRST)) {
    rows.append(element("p", "faint", `Hatched and shortened: ${gap.took} in which no step ran.`));
  }
  byId("rows").replaceChildren(rows);
}

const matches = { room: ROWS_A_PAGE };

function searchable(step) {
  const texts = [step.id, step.status, step.error, step.retries, step.writes, step.calls];
  return (step.text ??= texts.flat(2).join("\n").toLowerCase());
}

/** Of many parts: the first ones, as many again that had trouble, the critical item, and the selected. */
function addParts(rows, whole, depth) {
  whole.room ??= whole.parts[0]?.item ? ITEMS_AT_FIRST : ROWS_A_PAGE;
  const around = new Set();
  for (let step = selected; step; step = step.whole) around.add(step);
  let troubled = 0, hidden = 0;
  whole.parts.forEach((step, at) => {
    const wanted = at < whole.room || around.has(step) || (step.item && step.critical);
    if (!wanted && !(step.trouble && troubled++ < whole.room)) return hidden++;
    rows.append(row(step, depth, true));
    if (step.open) addParts(rows, step, depth + 1);
  });
  if (hidden) rows.append(more(whole, hidden, depth));
}

function more(list, hidden, depth) {
  const made = button("more", `${count(hidden)} more…`, () => { list.room += ROWS_A_PAGE; drawRows(); });
  made.style.setProperty("--depth", depth);
  return made;
}

function row(step, depth, nested) {
  let toggle = element("span", "toggle");
  if (nested && step.parts.length) {
    toggle = button("toggle", step.open ? "▾" : "▸", () => { step.open = !step.open; drawRows(); });
    toggle.setAttribute("aria-label", `Parts of ${step.id}`);
    toggle.setAttribute("aria-expanded", step.open);
  }
  const name = button("name", nested && step.scope !== root ? step.id.slice(step.scope.id.length + 1) : step.id, () => select(step));
  name.title = step.id;
  const items = step.parts[0]?.item && element("span", "faint", `×${count(step.parts.length)}`);
  const label = element("div", "label", toggle, element("span", "mark", step.critical && "◆"), name, items);
  label.style.setProperty("--depth", depth);
  const track = element("div", "track", ...run.gaps.map((gap) => bar("gap", gap.place)), step.place && bar("bar", step.place));
  const status = element("span", "status", step.status, step.attempts > 1 && `, ${step.attempts} tries`);
  const made = element("div", `row ${step.status}`, label, track, element("span", "took", step.took), status);
  made.classList.toggle("critical", step.critical);
  made.classList.toggle("selected", step === selected);
  made.dataset.step = step.id;
  made.step = step;
  made.onclick = () => select(step);
  return made;
}

function bar(kind, [start, end]) {
  const made = element("div", kind), scale = run.length ? 100 / run.length : 0;
  Object.assign(made.style, { left: `${start * scale}%`, width: `${(end - start) * scale}%` });
  return made;
}

// The details

function drawDetails() {
  const sections = selected === root
    ? [element("h2", "", "The run"), ...section("Input", pairs(run.input)), ...section("State", pairs(run.state))]
    : detailsOf(selected);
  byId("details").replaceChildren(element("div", "", ...sections));
  byId("details").scrollTop = 0;
}

function detailsOf(step) {
  const attempts = step.attempts && `${step.attempts} attempt${step.attempts > 1 ? "s" : ""}`;
  const facts = [step.took, attempts, step.spent, step.critical && "on the critical path"].filter(Boolean);
  const question = run.questions.find((question) => question.step === step.id);
  const troubled = step.parts.filter((part) => part.trouble);
  const route = step.next.map((node) => (node === run.graphs[0].nodes.at(-1) ? "END" : node));
  const noWrites = step.parts[0]?.item ? "Its items carry its writes." : "None.";
  return [
    element("div", "line", element("h2", "", step.id), badge(step.status)),
    element("p", "faint", facts.join(" · ")),
    step.error && element("div", "notice failed", long(step.error)),
    ...section("Question", question && pairs(question.facts)),
    ...section("Failed attempts", pairs(step.retries.map((error, at) => [`attempt ${at + 1}`, error]))),
    ...section("Parts with problems", links(troubled)),
    ...section("Writes", pairs(step.writes) || element("p", "faint", noWrites)),
    ...section("Tool calls", pairs(step.calls)),
    ...section("Went on to", route.length && long(route.join(", "))),
    ...section("Chosen on", step.chosenOn.length && long(step.chosenOn.join("\n"))),
    ...section("Came after", links(step.after.map((id) => steps.get(id)).filter(Boolean))),
    ...section("Part of", step.whole !== root && link(step.whole)),
  ];
}

const section = (title, body) => (body ? [element("h3", "", title), body] : []);

function pairs(entries) {
  const list = element("dl", "");
  for (const [name, text] of entries) list.append(element("dt", "", name), element("dd", "", long(text)));
  return entries.length > 0 && list;
}

function links(targets) {
  const shown = targets.slice(0, ROWS_A_PAGE), rest = targets.length - shown.length;
  return shown.length > 0 && element("div", "line", ...shown.map(link), rest && `and ${count(rest)} more`);
}

function long(text) {
  const made = element("pre", "", text.slice(0, LONG_TEXT));
  if (text.length > LONG_TEXT) {
    made.append(button("more", ` … show all ${count(text.length)} characters`, () => made.replaceChildren(visible(text))));
  }
  return made;
}

// Begin at what most needs looking at: the step that failed the run, or one that asks.

for (const id of ["search", "only-problems", "only-critical"]) {
  byId(id).oninput = () => { matches.room = ROWS_A_PAGE; drawRows(); };
}
byId("only-node").onclick = () => { onlyNode = null; select(selected, true); };
byId("fit").oninput = () => byId("drawings").classList.toggle("fit", byId("fit").checked);
byId("fit").oninput();
drawSummary();
select(steps.get(run.fault ?? run.questions[0]?.step) ?? root, true);
