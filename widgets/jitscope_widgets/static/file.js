// The start of an exported file.

import { Replay } from "./replay.js";
import { Shell } from "./shell.js";

const packed = Uint8Array.from(atob(document.getElementById("recording").textContent), (char) => char.charCodeAt(0));
const unpacked = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
const replay = new Replay(await new Response(unpacked).json(), (changed, notice) => {
  fileShell.update(changed);
  fileShell.showNotice(notice || (replay.get("_picture")?.notice ?? ""));
});
const fileShell = new Shell(replay);
document.querySelector("main").replaceChildren(fileShell.root);
fileShell.root.focus();
