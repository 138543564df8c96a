// The review page. Users' text is only ever set as text.

const $ = (id) => document.getElementById(id);
const DIGITS = "1234567890";
const BUTTONS = 30; // further labels are typed
const ZOOMS = [1, 2, 4, 8];
const REASONS = {
  uncertain: "It is here because the model is uncertain.",
  unfamiliar: "It is here because it is unlike the training images.",
};
const STATES = {
  "second opinion": "Yours is a second opinion.",
  disputed: "Other reviewers disagree on it.",
};

let current = null;
let labels = [];
let busy = false;
let skipped = [];
const answered = [];
const view = { zoom: 0, x: 50, y: 50 };

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function ask(path, body) {
  // Built from the origin, since fetch refuses an address that holds the password.
  const response = await fetch(new URL(path, location.origin + location.pathname), body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ reviewer: $("reviewer").value, ...body }),
  });
  const content = await response.json();
  if (!response.ok) throw new Error(content.detail[0]?.msg ?? content.detail);
  return content;
}

// One action at a time, so that no key labels a picture that nobody has seen.
async function act(action) {
  if (busy) return;
  busy = true;
  try {
    $("error").textContent = "";
    await action();
  } catch (error) {
    $("error").textContent = error instanceof TypeError ? "The server does not answer. Try again." : error.message;
  } finally {
    busy = false;
  }
}

async function show(turn) {
  if (turn.case && turn.case.number !== current?.number) {
    const picture = element("img", { id: "picture", alt: "The picture to label" });
    picture.src = `review/${turn.case.number}/picture`;
    await picture.decode().catch(() => ($("error").textContent = "This picture cannot be shown."));
    $("picture").replaceWith(picture);
    $("heatmap").style.visibility = "hidden";
    $("heatmap").src = `review/${turn.case.number}/heatmap`;
    $("similar").replaceChildren();
    look({ zoom: 0, x: 50, y: 50 });
    showSimilar(turn.case.number).catch(() => {}); // labelling works without them
  }
  ({ case: current, labels } = turn);
  const { waiting, labelled, disputed, "second opinion": once } = turn.counts;
  $("counts").textContent = `${waiting} waiting · ${labelled + once} labelled · ${disputed} disputed`;
  $("notices").replaceChildren(...turn.notices.map((text) => element("p", {}, text)));
  $("case").hidden = !current;
  $("empty").hidden = !!current;
  $("empty").textContent = skipped.length
    ? `Only the ${skipped.length} that you skipped are left. Press S to see them again.`
    : "Nothing is waiting for you. New cases appear here by themselves.";
  for (const id of ["accept", "zoom", "discard", "other"]) $(id).disabled = !current;
  $("undo").disabled = !answered.length;
  if (current) describe(current);
  else $("neighbours").hidden = true;
}

function describe({ number, time, answer, metadata, sampled, state }) {
  const figures = [];
  if (answer.confidence != null) figures.push(`${Math.round(100 * answer.confidence)}% sure`);
  if (answer.score != null) figures.push(`score ${answer.score.toPrecision(3)}`);
  $("case").dataset.number = number;
  $("suggestion").textContent = `Suggestion: ${answer.predicted} (${figures.join(", ")})`;
  const drawn = sampled && "It was drawn at random, to measure accuracy in the field.";
  $("reason").textContent = [REASONS[answer.reason], drawn, STATES[state]].filter(Boolean).join(" ");
  const fields = Object.entries(metadata).map(([name, value]) => `${name}: ${value}`);
  const when = new Date(time).toLocaleString();
  $("about").textContent = [`Decision ${number}`, when, answer.model, answer.path, ...fields].filter(Boolean).join(" · ");
  $("known").replaceChildren(...labels.map((value) => element("option", { value })));
  $("labels").replaceChildren(
    ...labels.slice(0, BUTTONS).map((label, place) => {
      const key = place < DIGITS.length ? [element("kbd", {}, DIGITS[place])] : [];
      const className = label === answer.predicted ? "suggested" : "";
      return element("button", { className, onclick: () => give(label) }, ...key, label);
    }),
  );
}

async function showSimilar(number) {
  const { images, complete } = await ask(`review/${number}/similar`);
  if (current?.number !== number) return;
  $("neighbours").hidden = !images.length;
  $("similar").replaceChildren(
    ...images.map(({ picture, label }) =>
      element("figure", {}, element("img", { src: picture, alt: "" }), element("figcaption", {}, label)),
    ),
  );
  if (!complete) setTimeout(() => current?.number === number && showSimilar(number).catch(() => {}), 1000);
}

function look(changes) {
  Object.assign(view, changes);
  const { style } = $("case");
  style.setProperty("--zoom", ZOOMS[view.zoom]);
  for (const axis of ["x", "y"]) {
    view[axis] = Math.min(100, Math.max(0, view[axis]));
    style.setProperty(`--${axis}`, `${view[axis]}%`);
  }
}

const next = async () => show(await ask("review/next", { skip: skipped }));
const zoom = () => look({ zoom: (view.zoom + 1) % ZOOMS.length });

function give(label, isNew = false) {
  if (!current || label === undefined) return;
  act(async () => {
    const { number } = current;
    await ask(`review/${number}/label`, { label, new_class: isNew });
    answered.push({ number, reviewer: $("reviewer").value });
    $("last").textContent = `Saved: decision ${number} is ${label ?? "of no use"}.`;
    await next();
  });
}

const actions = {
  accept: () => give(current?.answer.predicted),
  discard: () => give(null),
  zoom,
  skip: () =>
    act(() => {
      skipped = current ? [...skipped.slice(-2000), current.number] : [];
      return next();
    }),
  undo: () =>
    act(async () => {
      if (!answered.length) return;
      const { number, reviewer } = answered.at(-1);
      const turn = await ask(`review/${number}/undo`, { reviewer });
      answered.pop();
      $("last").textContent = `Undone: decision ${number}.`;
      await show(turn);
    }),
};
const KEYS = {
  enter: actions.accept,
  x: actions.discard,
  z: zoom,
  s: actions.skip,
  u: actions.undo,
  "/": () => $("other").focus(),
};
const PANS = { arrowleft: [-10, 0], arrowright: [10, 0], arrowup: [0, -10], arrowdown: [0, 10] };

for (const [id, action] of Object.entries(actions)) $(id).onclick = action;
// A clicked button would keep the focus, and Enter would then press it again.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "enter" && event.target.matches("a, button")) return;
  if (view.zoom && PANS[key]) look({ x: view.x + PANS[key][0], y: view.y + PANS[key][1] });
  else if (event.repeat) return;
  else if (DIGITS.includes(key)) give(labels[DIGITS.indexOf(key)]);
  else if (KEYS[key]) KEYS[key]();
  else return;
  event.preventDefault();
});

for (const frame of document.querySelectorAll(".frame")) {
  frame.onclick = zoom;
  frame.onpointermove = ({ clientX, clientY }) => {
    const { left, top, width, height } = frame.getBoundingClientRect();
    look({ x: (100 * (clientX - left)) / width, y: (100 * (clientY - top)) / height });
  };
}
$("heatmap").onload = $("heatmap").onerror = ({ type, target }) => {
  target.style.visibility = "";
  $("heat").hidden = type === "error";
};

$("other").onkeydown = (event) => {
  const { key, target } = event;
  if (key !== "Enter" && key !== "Escape") return;
  event.stopPropagation();
  const typed = key === "Enter" && target.value.trim();
  const known = typed && labels.find((label) => label.toLowerCase() === typed.toLowerCase());
  if (known) give(known);
  else if (typed && confirm(`"${typed}" is not a class yet. Add it?`)) give(typed, true);
  target.value = "";
  target.blur();
};

// Each browser gets a name of its own, so that two people who type none do not count as one.
function keepName(name) {
  $("reviewer").value = localStorage.reviewer = name?.trim() || `reviewer-${Math.random().toString(36).slice(2, 8)}`;
}
keepName(localStorage.reviewer);
$("reviewer").onkeydown = ({ key, target }) => {
  if (key === "Enter") target.blur();
};
$("reviewer").onchange = ({ target }) => keepName(target.value);

act(next);
// Waiting for new cases must not count as an action, or it would swallow a key.
setInterval(async () => {
  const asked = skipped;
  const turn = !current && !busy && (await ask("review/next", { skip: asked }).catch(() => null));
  if (turn && !current && asked === skipped) act(() => show(turn));
}, 2000);
