// A list of adapters or of pictures, each a group of controls.

import { announce } from "./controls.js";
import { el, fill, icon, iconButton } from "./dom.js";

/**
 * `makeEntry()` gives a group, and `names()` the [name, label] pairs of what is installed, if entries have names.
 * `browse(used)` is another way to add one, which resolves to its name or to "".
 */
export function list({ noun, most, names, makeEntry, browse }) {
  let entries = [];
  const cards = el("div", { class: "group" });
  const add = el("button", { type: "button", class: "add", onclick: addUnused }, icon("plus"), `Add ${noun}`);
  const browser = browse && el("button", { type: "button", class: "add", onclick: addChosen }, icon("grid"), `Browse ${noun}s`);
  const adders = el("div", { class: "adders" }, add, browser);
  const element = el("div", { class: "group" }, cards, adders);
  const usedNames = () => entries.map((entry) => entry.get().name);

  function arrange() {
    cards.hidden = entries.length === 0;
    adders.hidden = entries.length >= most || names?.().length === 0;
  }

  function append(values) {
    const entry = makeEntry();
    const remove = iconButton("close", `Remove ${noun}`, () => {
      entries = entries.filter((other) => other !== entry);
      card.remove();
      arrange();
      add.focus();
      announce(element);
    });
    const card = el("div", { class: "card", role: "group", "aria-label": noun }, entry.element, remove);
    entry.set(values);
    entries.push(entry);
    cards.append(card);
    return card;
  }

  function addUnused() {
    const used = new Set(usedNames());
    append({ name: names?.().find(([name]) => !used.has(name))?.[0] }).querySelector("select, input, button").focus();
    arrange();
    announce(element);
  }

  async function addChosen() {
    const name = await browse(usedNames());
    if (!name || usedNames().includes(name)) return;
    append({ name }).querySelector("select").focus();
    arrange();
    announce(element);
  }

  return {
    element,
    get() {
      const filled = entries.map((entry) => entry.get()).filter((values) => Object.keys(values).length > 0);
      return filled.length > 0 ? filled : undefined;
    },
    set(values) {
      entries = [];
      fill(cards);
      values?.forEach(append);
      arrange();
    },
    refresh() {
      for (const entry of entries) entry.refresh();
      arrange();
    },
  };
}
