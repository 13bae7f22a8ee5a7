// What the browser remembers. Where storage is refused or full, the studio works and forgets.

export function recall(name) {
  try {
    return JSON.parse(localStorage.getItem(`tandem.${name}`));
  } catch {
    return null;
  }
}

export function remember(name, value) {
  try {
    localStorage.setItem(`tandem.${name}`, JSON.stringify(value));
  } catch {
    // Forgetting is harmless.
  }
}
