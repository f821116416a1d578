// Which label, such as <Picture 2>, means which file, and how a prompt is rewritten when that changes.

export const KEYFRAMES = { first_frame: "First frame", last_frame: "Last frame" };

const CITED = /<\s*(picture|video|audio)[\s_]*(\d{1,4})\s*>|<(?:Picture|Video|Audio) \? [^<>]*>/gi;

// A sound track is numbered before its video, as the text encoder meets them.
function kindsOf({ kind, use, has_sound }) {
  if (kind === "picture") return ["Picture"];
  if (kind === "sound" || use === "sound") return ["Audio"];
  return has_sound && use === "all" ? ["Audio", "Video"] : ["Video"];
}

// [{ key, label, orphan }] for the files of the form's mode. `orphan` stands in the prompt while that file is gone.
// Null while a file of a reused clip is missing, because the labels after it depend on what it holds.
export function labelsOf({ mode, keyframes, references }) {
  const slots = Object.entries(KEYFRAMES).filter(([key]) => keyframes[key]).map(([key, filename]) => ({ key, filename, kind: "picture" }));
  const files = { Text: [], Keyframes: slots, References: references }[mode];
  if (files.some((file) => file.kind === "missing")) return null;
  const counts = { Picture: 0, Video: 0, Audio: 0 };
  return files.flatMap((file) =>
    kindsOf(file).map((kind) => ({ key: file.key, kind, label: `<${kind} ${++counts[kind]}>`, orphan: `<${kind} ? ${file.filename.replace(/[<>]/g, "")}>` })));
}

// `text` was written for the form `before`. Labels that meant no file are left, since their files may be yet to come.
export function relabel(text, before, after) {
  const [old, now] = [labelsOf(before), labelsOf(after)];
  if (!old || !now || before.mode !== after.mode) return text;
  return text.replace(CITED, (cited, kind, number) => {
    if (!kind) return now.findLast(({ orphan }) => orphan === cited)?.label ?? cited;
    const meant = old.find(({ label }) => label.toLowerCase() === `<${kind.toLowerCase()} ${Number(number)}>`);
    if (!meant) return cited;
    const label = now.find(({ key, kind }) => key === meant.key && kind === meant.kind)?.label ?? meant.orphan;
    return label === meant.label ? cited : label;
  });
}
