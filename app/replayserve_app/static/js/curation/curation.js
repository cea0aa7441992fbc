// What has been chosen among a dataset's episodes. It lives in the address alone, so links and Back carry it.

import { parameters, pushParameters } from "../address.js";

const SORTS = ["return", "-return", "length", "-length"];

/** The parameters that narrow the list. */
export const FILTERS = ["min_return", "max_return", "ending", "split", "task"];

const wholeNumber = (text) => (/^\d{1,15}$/.test(text) ? Number(text) : NaN);

function finiteNumber(text) {
  return text?.trim() && Number.isFinite(Number(text)) ? Number(text) : null;
}

const isEmpty = (recipe) => Object.keys(recipe).length === 0;
const withoutNulls = (keys) => Object.fromEntries(Object.entries(keys).filter(([, value]) => value != null));

/** Episodes have their numbers in the whole dataset. An `episode` that is no number is NaN. */
function read(info) {
  const given = parameters();
  const numbers = (name) =>
    [...new Set(given.get(name)?.split(",").map(wholeNumber))].filter((index) => index < info.total_episodes);
  const [ticked, excluded] = [numbers("ticked"), numbers("excluded")];
  const filters = {
    min_return: finiteNumber(given.get("min_return")),
    max_return: finiteNumber(given.get("max_return")),
    ending: given.get("ending"),
    split: given.get("split"),
    task: given.get("task"),
  };
  const { task, ...keys } = filters;
  const filter = withoutNulls({ where: task === null ? null : { task }, ...keys });
  const exclusion = excluded.length ? { exclude: excluded } : {};
  // Beside `where`, `exclude` would number only the episodes that match, so it takes a recipe of its own.
  const unticked = filter.where ? [exclusion, filter] : [{ ...exclusion, ...filter }];
  const recipes = (ticked.length ? [{ episodes: ticked }] : unticked).filter((recipe) => !isEmpty(recipe));
  return {
    episode: given.has("episode") ? wholeNumber(given.get("episode")) : null,
    step: wholeNumber(given.get("step")) || 0,
    sort: SORTS.includes(given.get("sort")) ? given.get("sort") : null,
    filters,
    ticked,
    excluded,
    markedOn: given.get("fingerprint"), // the content whose episodes were ticked and excluded
    listed: isEmpty(filter) ? null : filter, // the list's recipe, which keeps excluded episodes in sight
    recipes, // those that make the view, one after another
    view: recipes.reduce((parent, recipe) => withoutNulls({ parent, ...recipe }), null),
  };
}

export function curationOf(dataset) {
  const now = () => read(dataset.info);
  const followers = [];
  let view = JSON.stringify(now().view);

  function tell(isByLink) {
    const chosen = now();
    followers.forEach((follower) => follower(chosen, isByLink));
    if (view !== (view = JSON.stringify(chosen.view))) dataset.events.dispatchEvent(new Event("viewchange"));
  }

  function choose(changes, isByLink = false) {
    pushParameters(changes);
    tell(isByLink);
  }

  addEventListener("hashchange", () => tell(true), { signal: dataset.signal });
  return {
    now,
    choose,

    /** Calls `follower(now, isByLink)` at once and after each change. Opening the page and Back count as links. */
    follow(follower) {
      followers.push(follower);
      follower(now(), true);
    },

    /** Changes the sort or filters, and opens whichever episode then comes first. */
    relist: (changes) => choose({ ...changes, episode: null, step: null }),

    /** `mark` is "ticked" or "excluded". An episode has at most one of them. */
    toggle(mark, index) {
      const before = now();
      const others = (name) => before[name].filter((each) => each !== index);
      const marks = { ticked: others("ticked"), excluded: others("excluded") };
      if (!before[mark].includes(index)) marks[mark] = [...marks[mark], index].sort((a, b) => a - b);
      const [ticked, excluded] = [marks.ticked.join() || null, marks.excluded.join() || null];
      choose({
        ticked,
        excluded,
        fingerprint: (ticked ?? excluded) && (before.markedOn ?? dataset.info.pin),
      });
    },
  };
}
