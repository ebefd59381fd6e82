// Names come from the user's data, so they only ever reach the page as text.
const SAMPLES = 12;
const byId = (id) => document.getElementById(id);
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);
const dataset = () => datasets[byId("dataset").selectedIndex];
const titled = (name) => (name === "none" ? "none (untrained)" : name);
const imageUrl = (id) => `/api/images/${dataset().name}/${id}`;

let datasets = [];
// Either {image: File} or {id: number}, as the form's field.
let query = null;

async function call(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Is dmlbench serve still running?");
  });
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(typeof body.detail === "string" ? body.detail : response.statusText);
  return body;
}

function offer(select, names, ...first) {
  const before = select.value;
  select.replaceChildren(...first, ...names.map((name) => new Option(titled(name), name)));
  if (names.includes(before)) select.value = before;
}

function showDataset() {
  offer(byId("loss"), dataset().losses);
  offer(byId("other"), dataset().losses, new Option("nothing", ""));
  showSamples(0.5);
  // An id means another image in another dataset, while a photo stays what it is.
  ask(query?.image ? query : null);
}

function showSamples(offset) {
  const { queries } = dataset();
  const count = Math.min(SAMPLES, queries);
  const buttons = Array.from({ length: count }, (_, place) => {
    const id = Math.floor(((place + offset) * queries) / count);
    const button = Object.assign(document.createElement("button"), { onclick: () => ask({ id }) });
    button.append(Object.assign(new Image(), { src: imageUrl(id), alt: `Test image ${id}` }));
    return button;
  });
  byId("samples").replaceChildren(...buttons);
}

function ask(next) {
  query = next;
  const preview = byId("query");
  URL.revokeObjectURL(preview.src);
  preview.hidden = !query;
  if (query) preview.src = query.image ? URL.createObjectURL(query.image) : imageUrl(query.id);
  byId("query-name").textContent = query?.image?.name ?? "";
  search();
}

// Each search gets new panels, so a late answer lands in one that has left the page.
function search() {
  const losses = query ? [byId("loss").value, byId("other").value].filter(Boolean) : [];
  byId("panels").replaceChildren(...losses.map(panelFor));
}

function panelFor(loss) {
  const panel = fromTemplate("panel");
  const status = panel.querySelector(".status");
  panel.querySelector("h2").textContent = titled(loss);
  const body = new FormData();
  for (const [name, value] of Object.entries({ ...query, dataset: dataset().name, loss })) body.append(name, value);
  call("/api/search", { method: "POST", body }).then(
    (answer) => {
      status.remove();
      if (panel.isConnected) showAnswer(panel, answer);
    },
    (fault) => Object.assign(status, { textContent: fault.message, className: "fault" }),
  );
  return panel;
}

function showAnswer(panel, answer) {
  const part = (selector) => panel.querySelector(selector);
  const { error, classes } = answer.calibration;
  if (answer.query) byId("query-name").textContent = answer.query.label;
  part("meter").value = answer.confidence;
  // An estimate is never rounded up to certainty.
  const percent = Math.min(Math.round(100 * answer.confidence), answer.in_gallery ? 100 : 99);
  part(".confidence").textContent = `${percent}%`;
  part(".meaning").textContent = answer.in_gallery
    ? "confidence: the first result is this very image"
    : "confidence that the first result has the query's class";
  part("ol").replaceChildren(...answer.results.map((result) => resultItem(result, answer.query)));
  const scores = answer.distance === "cosine" ? "cosine similarities" : "negative distances";
  part(".calibration").textContent =
    `Seed ${answer.seed}; scores are ${scores}. Calibration error ${error.toFixed(3)} on ${classes} held-out classes.`;
  part("a").href = `/api/reliability?${new URLSearchParams({ dataset: answer.dataset, loss: answer.loss })}`;
  part(".answer").hidden = false;
}

function resultItem(result, known) {
  const item = fromTemplate("result");
  if (known) item.className = result.label === known.label ? "match" : "miss";
  item.querySelector("img").src = result.image;
  item.querySelector(".score").textContent = result.similarity.toFixed(3);
  item.querySelector(".label").textContent = result.label;
  Object.assign(item.querySelector("button"), { title: result.label, onclick: () => ask({ id: result.id }) });
  return item;
}

function upload(image) {
  if (image) ask({ image });
}

byId("dataset").onchange = showDataset;
byId("loss").onchange = byId("other").onchange = search;
byId("more").onclick = () => showSamples(Math.random());
byId("query").onerror = ({ target }) => (target.hidden = true);
byId("file").onchange = ({ target }) => {
  upload(target.files[0]);
  target.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  upload(event.dataTransfer.files[0]);
};

try {
  datasets = await call("/api/datasets");
  offer(byId("dataset"), datasets.map(({ name }) => name));
  showDataset();
} catch (fault) {
  byId("error").textContent = fault.message;
}
