// What is on its way into a sheet, such as uploads. Whatever sends the sheet waits for it.

import { channel } from "../channel.js";
import { el, fill, note } from "../dom.js";
import { upload } from "../server.js";

export function arrivals({ complain, withdraw }) {
  const arriving = channel([]); // of { at, name, done }

  // `bring` resolves to whether it worked. Arrivals go one after another, so files keep the order in which they were given.
  function expect(at, name, bring) {
    const done = Promise.resolve(arriving.value.at(-1)?.done).then(bring)
      .finally(() => arriving.publish(arriving.value.filter((other) => other.done !== done)));
    arriving.publish([...arriving.value, { at, name, done }]);
    return done;
  }

  // Resolves when nothing more is on its way, to whether everything came.
  async function arrived() {
    let whole = true;
    while (arriving.value.length) whole = (await arriving.value[0].done) && whole;
    return whole;
  }

  // `use` gets each file once the server has it, and may refuse it by throwing.
  async function addFiles(at, files, limit, use) {
    withdraw((said) => said.at === at);
    const errors = [];
    const bring = (file) => upload(file, limit).then(use).then(() => true, (error) => !errors.push(error));
    await Promise.all(files.map((file) => expect(at, file.name, () => bring(file))));
    for (const error of errors) complain(at, error); // only now, because each file that is added clears the remarks
  }

  function uploadsAt(at) {
    const node = el("div", { class: "h3-notes", role: "status" });
    arriving.subscribe((all) => fill(node, all.filter((file) => file.at === at).map(({ name }) => note("quiet", `Reading ${name}…`))));
    return node;
  }

  return { arriving, expect, arrived, addFiles, uploadsAt };
}
