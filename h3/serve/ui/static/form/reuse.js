// Filling the form from another clip. Generate and Expand wait for it.

import { withKey } from "../pickers.js";
import { send, upload } from "../server.js";
import { view } from "../view.js";
import { attempt, expect, remark, replace } from "./draft.js";

function fillFrom(path, source) {
  view.publish({ name: "form" });
  return expect("reuse", "the clip's settings", async () => {
    const worked = await attempt("reuse", async () => {
      const { form, notes } = await send(path, await source());
      replace({ ...form, references: form.references.map(withKey), guides: form.guides.map(withKey), sound: form.sound && withKey(form.sound) });
      remark("reuse", "warning", notes);
    });
    document.querySelector("#form .h3-notes").scrollIntoView({ block: "center", behavior: "smooth" });
    return worked;
  });
}

export const reuseClip = (id, take) => fillFrom("studio/reuse", () => ({ id, take }));
export const continueClip = (id, take) => fillFrom("studio/continue", () => ({ id, take }));
export const reuseMp4 = (file, limit) => fillFrom("studio/reuse-mp4", async () => ({ upload: (await upload(file, limit)).id }));
