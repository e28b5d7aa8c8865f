// @ts-check
// The shapes of a screening, as the service sends them.

/**
 * @typedef {{start: string, end: string, tag: string | null, note: string}} Period
 * @typedef {{
 *   running?: string,
 *   inputs?: Record<string, {formula: string} | null>,
 *   exclude?: Period[],
 *   result_shift?: string,
 *   labels?: object[],
 * }} Remedy
 * @typedef {{
 *   kind: string, start: string | null, end: string | null, tags: string[], message: string,
 *   remedy: Remedy,
 * }} Finding
 * @typedef {{
 *   name: string, unit: string, low: number[], high: number[], delay: number | null,
 *   delayed: number[],
 * }} Trace
 * @typedef {{
 *   times: number[], samples_a_bucket: number, tags: Trace[], unit: string,
 *   result_times: number[], results: number[], paired: number[],
 * }} Plots
 * @typedef {{
 *   findings: Finding[], notes: string[], target: string, timezone: string, samples: number,
 *   results: number, plots: Plots,
 * }} Screening
 */

/** @param {string} kind */
export const kindText = (kind) => kind.replace("_", " ").replace(/^./, (one) => one.toUpperCase());
