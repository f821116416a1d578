// What is on its way into the form: uploads, and the settings of another clip. Generate and Expand wait for it.

import { channel } from "../channel.js";
import { attempt, complain, remark, withdraw } from "../remarks.js";
import { send, upload } from "../server.js";
import { replace, withKey } from "./draft.js";

export const arriving = channel([]); // of { at, name, done }

// `bring` resolves to whether it worked. Arrivals go one after another, so files keep the order in which they were given.
function expect(at, name, bring) {
  const done = Promise.resolve(arriving.value.at(-1)?.done).then(bring)
    .finally(() => arriving.publish(arriving.value.filter((other) => other.done !== done)));
  arriving.publish([...arriving.value, { at, name, done }]);
  return done;
}

// Resolves when nothing more is on its way, to whether everything came.
export async function arrived() {
  let whole = true;
  while (arriving.value.length) whole = (await arriving.value[0].done) && whole;
  return whole;
}

// `use` gets each file once the server has it, and may refuse it by throwing.
export async function addFiles(at, files, limit, use) {
  withdraw((said) => said.at === at);
  const errors = [];
  const bring = (file) => upload(file, limit).then(use).then(() => true, (error) => !errors.push(error));
  await Promise.all(files.map((file) => expect(at, file.name, () => bring(file))));
  for (const error of errors) complain(at, error); // only now, because each file that is added clears the remarks
}

function fillFrom(path, source) {
  return expect("reuse", "the clip's settings", async () => {
    const worked = await attempt("reuse", async () => {
      const { form, notes } = await send(path, await source());
      replace({ ...form, references: form.references.map(withKey) });
      remark("reuse", "warning", notes);
    });
    document.querySelector("#form .h3-notes").scrollIntoView({ block: "center", behavior: "smooth" });
    return worked;
  });
}

export const reuseClip = (id, take) => fillFrom("studio/reuse", () => ({ id, take }));
export const continueClip = (id, take) => fillFrom("studio/continue", () => ({ id, take }));
export const reuseMp4 = (file, limit) => fillFrom("studio/reuse-mp4", async () => ({ upload: (await upload(file, limit)).id }));
