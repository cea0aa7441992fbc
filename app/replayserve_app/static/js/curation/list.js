// The list of episodes. The server sorts, filters and pages it, and the page shown is that of the open episode.

import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { button, empty, failure } from "../widgets.js";
import { episodeRows } from "./rows.js";
import { unlessEmpty } from "./statistics.js";

const PAGE_SIZE = 10;
const NO_PAGE = { total: 0, offset: 0, entries: [] };

/**
 * Gives an element, `move(by)`, which opens the episode that many rows on, and `inTurn(action)`, which calls
 * `action` after those before it, once the list has caught up with the address.
 * `onPage(entries)` is called whenever it has.
 */
export function episodeList(dataset, curation, onPage) {
  const rows = episodeRows(dataset.info, curation);
  const [range, remark] = [h("span.muted"), h("div")];
  const earlier = button("‹", () => openAt(page.offset - PAGE_SIZE), { "aria-label": "Earlier episodes" });
  const later = button("›", () => openAt(page.offset + PAGE_SIZE), { "aria-label": "Later episodes" });
  const element = h("div.episode-list", {}, rows.element, remark, h("div.pager", {}, earlier, range, later));
  let page = NO_PAGE;
  let fetching, showing;
  let lastTurn = Promise.resolve();

  const orderOf = ({ listed, sort }) => JSON.stringify([listed, sort]);
  const rowOf = (episode) => page.entries.findIndex(({ index }) => index === episode);

  /** Fetches a page of the list as it is chosen now, and resolves to whether that is now `page`. */
  async function fetchPage(place) {
    fetching?.abort();
    fetching = new AbortController();
    const [signal, now] = [AbortSignal.any([fetching.signal, dataset.signal]), curation.now()];
    element.ariaBusy = true;
    try {
      const query = { view: now.listed, sort: now.sort, limit: PAGE_SIZE, ...place };
      const reply = await dataset.json("episodes", query, signal).catch(unlessEmpty);
      const entries = reply?.episodes.map((entry) => ({
        ...entry,
        index: entry.source_index ?? entry.index,
      }));
      page = { ...NO_PAGE, ...place, ...(reply && { ...reply, entries }), order: orderOf(now) };
      return true;
    } catch (error) {
      if (signal.aborted) return false;
      page = NO_PAGE;
      draw(
        null,
        failure(error, () => show(curation.now())),
      );
      onPage([]);
      return false;
    }
  }

  function draw(open, trouble) {
    const { total, offset, entries } = page;
    rows.show(entries, open);
    fill(remark, trouble ?? (!total && empty("No episode matches")));
    const [first, last] = [offset, offset + entries.length - 1].map(format.count);
    fill(range, total > 0 && `${first} to ${last} of ${format.count(total)}`);
    // A button that is really disabled would drop the keyboard's focus.
    earlier.ariaDisabled = offset === 0;
    later.ariaDisabled = offset + PAGE_SIZE >= total;
    element.ariaBusy = false;
  }

  async function show(now) {
    const isHere = now.episode === null ? page.offset === 0 : rowOf(now.episode) >= 0;
    if (isHere && page.order === orderOf(now)) fetching?.abort();
    else if (!(await fetchPage({ around: Number.isInteger(now.episode) ? now.episode : null }))) return;
    draw(now.episode ?? page.entries[0]?.index);
    onPage(page.entries);
  }

  /** `position` counts rows through all pages. */
  async function openAt(position) {
    if (position < 0 || position >= page.total) return;
    const offset = position - (position % PAGE_SIZE);
    if (offset !== page.offset && !(await fetchPage({ offset }))) return;
    curation.choose({ episode: page.entries[position - offset]?.index, step: null });
  }

  function inTurn(action) {
    const act = () => dataset.signal.aborted || action();
    lastTurn = lastTurn
      .then(() => showing)
      .then(act)
      .catch(reportError);
  }

  curation.follow((now) => (showing = show(now)));
  const move = (by) => openAt(page.offset + rowOf(curation.now().episode ?? page.entries[0]?.index) + by);
  return { element, move, inTurn };
}
