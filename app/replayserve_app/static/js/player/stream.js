// An episode's rows, fetched a page at a time around the step that is shown. A whole episode can be gigabytes.

const BYTES_AHEAD = 48 << 20;
const MOST_PAGES_AHEAD = 6;
const PAGES_BEHIND = 2;
const MOST_REQUESTS = 2; // the server prepares one page while another travels
const MIN_SAVING = 0.5; // compressing a real camera saves less, and takes half as long as decoding its video
const TOO_LARGE = 413;

/**
 * Gives `load(step, isPlaying)`, which resolves to the page `{episode, start, stop, arrays}` with that step,
 * and `firstMissing(step)`. Each load cancels the requests, and drops the pages, that are far from its step.
 *
 * `first` and `later` are the most `{steps, bytes}` of a page that someone waits for, and of one that is read ahead.
 */
export function stream(dataset, episode, columns, { first, later = first }, signal) {
  const rowBytes = columns.reduce((sum, column) => sum + column.rowBytes, 0);
  const stepsIn = ({ steps, bytes }) => Math.max(1, Math.min(steps, Math.floor(bytes / rowBytes)));
  const names = JSON.stringify(columns.map((column) => column.field));
  const pages = new Set();
  let size = stepsIn(later);
  let wanted = { step: 0, to: 0 };
  signal.addEventListener("abort", () => pages.forEach(drop));

  const pageAt = (step) => [...pages].find(({ start, stop }) => start <= step && step < stop);

  function drop(page) {
    pages.delete(page);
    page.request.abort();
  }

  /** Requests the steps that are missing around `step`, as far as the multiples of `length` on either side. */
  function request(step, length) {
    let start = step - (step % length);
    let stop = Math.min(start + length, episode.length);
    for (const other of pages) {
      if (other.stop <= step) start = Math.max(start, other.stop);
      else stop = Math.min(stop, other.start);
    }
    const page = { episode, start, stop, arrays: null, request: new AbortController() };
    const query = { start, stop, field_list: names, min_saving: MIN_SAVING };
    page.arrival = dataset.arrays(`episodes/${episode.index}`, query, page.request.signal).then((arrays) => {
      page.arrays = arrays;
      readAhead();
    });
    // Whoever waits for a page reports its failure, and the next to want it asks again.
    page.arrival.catch((error) => {
      pages.delete(page);
      if (error.status === TOO_LARGE) size = Math.min(size, Math.ceil((stop - start) / 4));
    });
    pages.add(page);
    return page;
  }

  /** It waits for the step that is wanted now, which so has the network to itself. */
  function readAhead() {
    if (signal.aborted || !pageAt(wanted.step)?.arrays) return;
    let requests = 0;
    for (let step = wanted.step; step < wanted.to && requests < MOST_REQUESTS;) {
      const page = pageAt(step) ?? request(step, size);
      if (!page.arrays) requests++;
      step = page.stop;
    }
  }

  async function load(step, isPlaying) {
    signal.throwIfAborted();
    const most = Math.max(1, Math.min(MOST_PAGES_AHEAD, Math.floor(BYTES_AHEAD / (size * rowBytes))));
    const reach = (count) => Math.min(step + 1 + count * size, episode.length);
    // People who look through many episodes never play most of them.
    wanted = { step, to: reach(isPlaying ? most : 1) };
    for (const page of pages)
      if (page.stop <= step - PAGES_BEHIND * size || page.start >= reach(most)) drop(page);
    const page = pageAt(step) ?? request(step, Math.min(size, stepsIn(first)));
    readAhead();
    try {
      await page.arrival;
      return page;
    } catch (error) {
      if (error.status !== TOO_LARGE || page.stop - page.start === 1 || wanted.step !== step) throw error;
      return load(step, isPlaying);
    }
  }

  /** The first step from `step` on that has not arrived, or the episode's length. */
  function firstMissing(step) {
    for (let page; (page = pageAt(step))?.arrays;) step = page.stop;
    return step;
  }

  return { load, firstMissing };
}
