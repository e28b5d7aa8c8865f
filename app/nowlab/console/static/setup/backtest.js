// A backtest on the page: its progress, and then its findings.

import { showFindings } from "./findings.js";
import { workPanel } from "./work-panel.js";

const STAGES = { working: "Reading the history and training…", done: "Replayed" };

/** It takes what `workPanel` does. `passed(findings)` runs once there are any. */
export function backtestPanel(signal, { passed, ...work }) {
  function show({ findings }) {
    passed?.(findings);
    return showFindings(signal, findings);
  }
  return workPanel(signal, { ...work, name: "Backtest", stages: STAGES, show });
}
