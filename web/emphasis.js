// Raises and lowers the weight of words in a prompt, in A1111's syntax: (words:1.2).

import { announce } from "./controls.js";

const WEIGHTED = /\(([^():]+):(-?[\d.]+)\)/g;
const WORD = /[\p{L}\p{N}'-]+/gu;

/** Acts on the weighted phrase around the caret, or else on the selection, or else on the word there. */
export function emphasise(area, change) {
  const { value, selectionStart, selectionEnd } = area;
  const holdsSelection = ({ 0: text, index }) => index <= selectionStart && selectionEnd <= index + text.length;
  const around = (pattern) => [...value.matchAll(pattern)].find(holdsSelection);
  const selected = value.slice(selectionStart, selectionEnd).trimEnd();
  const match = around(WEIGHTED) ?? (selected ? { 0: selected, index: selectionStart } : around(WORD));
  if (!match) return;
  const { 0: whole, 1: words = whole, 2: before = 1, index } = match;
  const weight = Number((Number(before) + change).toFixed(2));
  area.setRangeText(weight === 1 ? words : `(${words}:${weight})`, index, index + whole.length, "select");
  announce(area);
}
