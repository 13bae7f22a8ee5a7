// A LoRA's trigger words, as buttons that add them to the prompt. It is a control that has no value.

import { isSdxl } from "./chosen_model.js";
import { announce } from "./controls.js";
import { el, fill } from "./dom.js";
import { cardsOf } from "./models.js";

/** Tags such as `ganyu (genshin impact)` have brackets that are no emphasis. */
const asWords = (word) => (isSdxl() && !/\\|:\s*[\d.]+\s*\)/.test(word) ? word.replace(/[()[\]]/g, "\\$&") : word);

function addToPrompt(word) {
  const prompt = document.querySelector("textarea.prompt");
  const text = prompt.value.replace(/[\s,]+$/, "");
  if (`, ${text},`.includes(`, ${word},`)) return;
  prompt.value = text ? `${text}, ${word}` : word;
  announce(prompt);
}

export function triggerWords() {
  const element = el("div", { class: "words" });
  let shownFor;

  async function adapt({ name }) {
    if (name === shownFor) return;
    shownFor = name;
    fill(element);
    const cards = await cardsOf("loras").catch(() => []);
    if (name !== shownFor) return;
    const words = cards.find((card) => card.name === name)?.trigger_words ?? [];
    fill(element, words.map((word) =>
      el("button", { type: "button", title: "Add to the prompt", onclick: () => addToPrompt(asWords(word)) }, word)));
  }

  return { element, get() {}, set() {}, adapt };
}
