// Each device has one colour, wherever it appears.

import { withVariables } from "./dom.js";

const COLOURS = 6;

/** `target` is a device's id, or "cpu" or "disk" for weights that are stored there. */
export const colourOf = (target) => `var(--${typeof target === "number" ? `device-${target % COLOURS}` : target})`;

export const tinted = (element, target) => withVariables(element, { tint: colourOf(target) });
