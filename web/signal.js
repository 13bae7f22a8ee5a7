// A notice that something has changed. Listeners hear it once, however often it is raised before they can run.

export function signal() {
  const listeners = [];
  let raised = false;
  return {
    listen: (listener) => listeners.push(listener),
    raise() {
      if (raised) return;
      raised = true;
      requestAnimationFrame(() => {
        raised = false;
        for (const listener of listeners) listener();
      });
    },
  };
}
