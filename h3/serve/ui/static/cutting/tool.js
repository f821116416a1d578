// The state of the tools under the player. Each take has its own, so coming back to one finds its span, region and prompt.

import { channel, remembered } from "../channel.js";
import { watched } from "../screen/watching.js";
import { sheet } from "../sheet/sheet.js";

const MOST_KEPT = 30;

export const tool = channel(); // the fields of tool_form.py's ToolForm. Null while the player has no finished take
export const brush = channel({ on: false, width: 0.15 }); // a share of the picture's width

const kept = remembered(sessionStorage, "h3-tools", { forms: [] });
export const sameTake = (one, other) => one?.id === other?.id && one?.take === other?.take;

export function change(part) {
  toolSheet.withdraw(() => true);
  const form = { ...tool.value, ...part };
  kept.publish({ forms: [form, ...kept.value.forms.filter((other) => !sameTake(form, other))].slice(0, MOST_KEPT) });
  tool.publish(form);
}

export const toolSheet = sheet({ prefix: "tool-", path: "studio/tool/review", fields: tool, change });

// Whether the open tool makes a job.
export const making = () => ["edit", "extend", "upscale"].includes(tool.value?.tool);

watched.subscribe(({ made, tools }) => {
  const blank = made ? tools : null;
  if (sameTake(blank, tool.value)) return;
  tool.publish(blank && { ...blank, ...kept.value.forms.find((form) => sameTake(form, blank)) });
  toolSheet.withdraw(() => true);
  toolSheet.review.publish({ notes: [], plan: null });
  brush.publish({ ...brush.value, on: false });
});
