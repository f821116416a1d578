// What an action has to say, such as why it failed. Each remark has a place on the page, and lasts only while it can be true.

import { channel } from "../channel.js";
import { Unreachable, state } from "../server.js";

export function remarker() {
  const remarks = channel([]); // of { at, kind, text }

  const remark = (at, kind, texts, more) => remarks.publish([...remarks.value, ...texts.map((text) => ({ at, kind, text, ...more }))]);

  function withdraw(which) {
    if (remarks.value.some(which)) remarks.publish(remarks.value.filter((said) => !which(said)));
  }

  const complain = (at, error) => remark(at, "error", [error.message], { unreachable: error instanceof Unreachable });

  // Runs `action` in place of whatever was said at `at` before. Resolves to whether it worked.
  async function attempt(at, action) {
    withdraw((said) => said.at === at);
    try {
      await action();
      return true;
    } catch (error) {
      complain(at, error);
      return false;
    }
  }

  state.subscribe(({ offline }) => offline || withdraw((said) => said.unreachable));
  return { remarks, remark, withdraw, complain, attempt };
}
