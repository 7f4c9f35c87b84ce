// Explore: a model's metrics over time, and its dimensions ranked.

import { get, report } from "./api.js";
import { fill, h } from "./dom.js";
import { Controls, isLive } from "./explore/controls.js";
import { Ranking } from "./explore/ranking.js";
import { Trends } from "./explore/trends.js";
import { readView, trendRequest, usableMetrics } from "./explore/view.js";
import { Panel, repeat } from "./panel.js";
import { findLastDay } from "./range.js";
import { settings } from "./route.js";
import { empty, problem } from "./widgets.js";

/** @param {Context} context @returns {Promise<Page>} */
export async function explore(context) {
  const { me, pipeline, signal } = context;
  /** @type {{ models: Model[] }} */
  const all = await get("v1/models", signal);
  const models = all.models.filter((model) => usableMetrics(model).length > 0);
  if (models.length === 0)
    return { element: empty("Nothing to explore", "No table is open to this token."), update() {} };

  const wanted = () => settings().get("model") ?? models[0].name;
  const chosen = () => models.find(({ name }) => name === wanted());
  const lastDayOf = async (/** @type {Model} */ { name, time }) => (time ? findLastDay(context, name) : "1970-01-01");
  const [controls, trends] = [new Controls(), new Trends(pipeline)];
  const trend = new Panel(signal, (/** @type {Parameters<Trends["render"]>[0]} */ data) => trends.render(data));
  const [notice, grid] = [h("div"), h("div.rankings")];
  /** @type {Map<string, Ranking>} */
  let rankings = new Map();
  let [model, epoch] = [chosen() ?? models[0], 0];
  let lastDay = await lastDayOf(model);

  function show() {
    const view = readView(model, me, lastDay);
    fill(notice, !chosen() && problem(`There is no model named ${wanted()}. This is ${model.name}.`));
    controls.show(view, models, me, lastDay);
    // The figures go first, so that they have the server's cores to themselves.
    const figures = trend.load(async (signal) => {
      const answer = await report({ ...trendRequest(view), totals: true }, signal);
      epoch = answer.epoch;
      return { view, answer: { ...answer, epoch: 0 } };
    });
    rankings.forEach((ranking) => ranking.panel.cancel());
    const isSame = view.dimensions.join() === [...rankings.keys()].join();
    rankings = new Map(view.dimensions.map((name) => [name, rankings.get(name) ?? new Ranking(name, signal)]));
    if (!isSame)
      fill(
        grid,
        [...rankings.values()].map(({ element }) => element),
      );
    rankings.forEach((ranking) => ranking.load(view, figures));
  }

  /** Tells whether it has moved. On a fault the old one serves, and the panels say what is wrong. */
  async function renewLastDay() {
    const before = lastDay;
    lastDay = await lastDayOf(model).catch(() => before);
    return lastDay !== before;
  }

  repeat(2000, signal, async () => {
    if (!isLive() || (await get("health", signal).catch(() => null))?.epoch === epoch) return;
    if (await renewLastDay()) return show();
    await Promise.all([trend, ...[...rankings.values()].map(({ panel }) => panel)].map((panel) => panel.refresh()));
  });

  async function update() {
    const before = model;
    model = chosen() ?? models[0];
    if (model !== before) await renewLastDay();
    show();
  }

  const body = h("div.explore", {}, h("section.card.trends", { "aria-label": "Metrics" }, trend.element), grid);
  return { element: h("div.stack", {}, controls.element, notice, body), update };
}
