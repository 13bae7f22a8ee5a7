// The dialog in which a model or a LoRA is found by its picture, its name or its trigger words.

import { family } from "./chosen_model.js";
import { addressOf, releaseAddress } from "./client.js";
import { answerOf, byId, el, fill, icon } from "./dom.js";
import { cardsOf, familiesOf, fitsFamily, reloadModels } from "./models.js";

const dialog = byId("browser");
const search = byId("browser-search");
const families = byId("browser-family");
const list = byId("browser-cards");
const note = byId("browser-note");
/** Each has {element, text, fits(family)}. Undefined while they are being fetched. */
let views;

const folded = (text) => text.normalize("NFKC").toLowerCase();

const sight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    sight.unobserve(target);
    const picture = target.querySelector("img");
    addressOf(target.dataset.thumbnail).then((address) => {
      if (picture.isConnected) picture.src = address;
      else releaseAddress(address);
    }, console.warn);
  }
}, { root: list, rootMargin: "200px" });

function cardView(kind, { name, thumbnail, trigger_words: words }, isUsed) {
  const picture = el("img", { alt: "", draggable: "false", hidden: true, onload: () => (picture.hidden = false) });
  const details = kind === "checkpoints" ? [...familiesOf(kind, name), ...words] : words;
  const element = el("button", { value: name, "aria-label": name, "aria-current": String(isUsed), "data-thumbnail": thumbnail },
    el("span", { class: "cover" }, icon("image"), picture),
    el("strong", {}, name),
    el("small", { title: details.join(", ") }, details.join(", ")));
  if (thumbnail) sight.observe(element);
  return { element, text: folded([name, ...words].join("\n")), fits: (wanted) => fitsFamily(kind, name, wanted) };
}

function filter() {
  if (!views) return;
  const words = folded(search.value).split(/\s+/);
  const matching = views.filter(({ text }) => words.every((word) => text.includes(word)));
  const shown = new Set(matching.filter(({ fits }) => !families.value || fits(families.value)));
  for (const view of views) view.element.hidden = !shown.has(view);
  const others = matching.length - shown.size;
  note.textContent = `${shown.size} of ${views.length}${others > 0 ? `, and ${others} more for other families` : ""}`;
  list.scrollTop = 0;
}

async function showCards(kind, used, isWanted) {
  await reloadModels();
  const cards = await cardsOf(kind);
  if (!isWanted()) return;
  if (kind === "checkpoints") {
    const present = new Set(cards.flatMap(({ name }) => familiesOf(kind, name)));
    families.append(...[...present].sort().map((name) => el("option", {}, name)));
  }
  views = cards.map((card) => cardView(kind, card, used.includes(card.name)));
  fill(list, views.map(({ element }) => element));
  filter();
}

/** Resolves to the name that the user chooses, or "". `kind` is "checkpoints" or "loras", and `used` are marked. */
export async function browse(kind, used) {
  const isLora = kind === "loras";
  byId("browser-title").textContent = isLora ? `LoRAs for ${family()}` : "Models";
  fill(families, isLora ? el("option", {}, family()) : el("option", { value: "" }, "All families"));
  families.hidden = isLora;
  search.value = "";
  note.textContent = "Loading";
  let isOpen = true;
  showCards(kind, used, () => isOpen).catch((error) => (note.textContent = error.message));
  const name = await answerOf(dialog);
  isOpen = false;
  views = undefined;
  sight.disconnect();
  for (const picture of list.querySelectorAll("img")) releaseAddress(picture.src);
  fill(list);
  return name;
}

search.addEventListener("input", filter);
families.addEventListener("input", filter);
search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  list.querySelector("button:not([hidden])")?.click();
});
