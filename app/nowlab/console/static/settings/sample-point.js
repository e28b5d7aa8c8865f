// @ts-check
// The way to the sample point: a throughput, a tank, and how exact the lab's times are.

import { Problem } from "../api.js";
import { atItsPlace, formulaField, row } from "../parts/fields.js";
import { durationField } from "../parts/forms.js";
import { note, panel } from "../parts/layout.js";

/**
 * @param {{
 *   throughput?: string,
 *   tank?: {inflow: string, volume: string | number},
 *   lab_time_error?: string,
 * }} settings
 */
export function samplePointPart({ throughput, tank, lab_time_error: timeError }) {
  const formulas = {
    throughput: formulaField("Throughput", "throughput", throughput, "feed"),
    "tank.inflow": formulaField("Tank inflow, an hour", "tank.inflow", tank?.inflow, "FI1"),
    "tank.volume": formulaField("Tank volume", "tank.volume", tank?.volume, "12 * LI1"),
  };
  const loose = { value: timeError, hint: "Before or after the stated time." };
  const fields = [
    formulas.throughput,
    note("Dead times and lags shrink as the throughput grows, as in a pipe or a kiln."),
    row(formulas["tank.inflow"], formulas["tank.volume"]),
    note("Give both if the lab samples a mixed tank. Each is a tag or a formula."),
    durationField("Sample times may be off by", "lab_time_error", loose),
  ];

  /** @param {Record<string, string>} values */
  function read(values) {
    const [inflow, volume] = [values["tank.inflow"], values["tank.volume"]];
    if (!inflow !== !volume) {
      throw new Problem("A tank needs this too.", 0, inflow ? "tank.volume" : "tank.inflow");
    }
    return {
      throughput: values.throughput || null,
      tank: inflow ? { inflow, volume } : null,
      lab_time_error: values.lab_time_error || null,
    };
  }

  /** @param {Problem} problem */
  function claim(problem) {
    const found = Object.entries(formulas).find(([name]) => problem.message.startsWith(name));
    return found && atItsPlace(problem, found[1].querySelector("input"));
  }

  return { element: panel("Sample point", fields), fields, read, claim };
}
