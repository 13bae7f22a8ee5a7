// Shows the Tandem server's warnings, which would otherwise reach only ComfyUI's log.
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

const SHOWN_MILLISECONDS = 15000;

app.registerExtension({
  name: "tandem.warnings",
  setup() {
    api.addEventListener("executed", ({ detail }) => {
      for (const warning of detail.output?.tandem_warnings ?? []) {
        app.extensionManager.toast.add({ severity: "warn", summary: "Tandem", detail: warning, life: SHOWN_MILLISECONDS });
      }
    });
  },
});
