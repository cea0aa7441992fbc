// An episode's images or text, fetched a page at a time, since a whole episode can be gigabytes.

import { fetchSteps, stepsPerPage } from "../columns.js";

const MOST_STEPS_PER_PAGE = 64;
const PAGES_KEPT = 16;

/**
 * Gives elements, and `prepare(step)`, which resolves to a function that draws that step.
 * `screen(column)` gives an element and its `draw(values, row)`.
 */
export function film(dataset, episode, columns, screen, signal) {
  const screens = columns.map(screen);
  const size = stepsPerPage(columns, MOST_STEPS_PER_PAGE);
  const pages = new Map();

  function page(start) {
    const arrays = pages.get(start) ?? fetchSteps(dataset, episode, columns, start, size, signal);
    pages.delete(start); // the Map's order is that of last use
    pages.set(start, arrays);
    if (pages.size > PAGES_KEPT) pages.delete(pages.keys().next().value);
    // A page that failed is fetched again, and whoever waits for it reports the failure.
    arrays.catch(() => pages.delete(start));
    return arrays;
  }

  async function prepare(step) {
    const start = step - (step % size);
    const arrays = await page(start);
    if (step > start && start + size < episode.length) page(start + size);
    return () => screens.forEach(({ draw }, i) => draw(arrays.get(columns[i].field), step - start));
  }

  return { elements: screens.map(({ element }) => element), prepare };
}
