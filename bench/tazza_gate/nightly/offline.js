// What asv's site wants of three small libraries, and of an older jQuery.
"use strict";

// asv writes empty elements as <b/>, which jQuery has stopped expanding.
jQuery.htmlPrefilter = (html) => html.replace(/<(a|b|div|li|span|ul)\b([^<>]*)\/>/g, "<$1$2></$1>");

// asv only makes a key for local storage with it, and the text itself is such a key.
window.md5 = (text) => text;

// Sorts a table by a click on a heading, whose `data-sort` names the comparison.
jQuery.fn.stupidtable = function (comparisons) {
  const usual = { string: (a, b) => a.localeCompare(b), float: (a, b) => parseFloat(a) - parseFloat(b) };
  return this.data("comparisons", { ...usual, ...comparisons }).on("click", "th[data-sort]", function () {
    jQuery(this).stupidsort(jQuery(this).data("direction") === "asc" ? "desc" : "asc");
  });
};

jQuery.fn.stupidsort = function (direction) {
  const table = this.closest("table"), body = table.children("tbody"), column = this.index();
  const compare = table.data("comparisons")?.[this.attr("data-sort")];
  if (!compare) return this;
  const key = (row) => row.cells[column].dataset.sortValue ?? row.cells[column].textContent;
  const sign = direction === "desc" ? -1 : 1;
  body.append(body.children("tr").get().sort((a, b) => sign * compare(key(a), key(b))));
  this.data("direction", direction).siblings().removeData("direction");
  table.trigger("aftertablesort", { column, direction });
  return this;
};

// Puts the bars of several series side by side, in their `order`.
jQuery.plot.plugins.push({
  name: "bars side by side",
  init: (plot) =>
    plot.hooks.processDatapoints.push((_, series, { points, pointsize }) => {
      const bars = plot.getData().filter((each) => each.bars.show && each.bars.order !== undefined);
      const place = bars.sort((a, b) => a.bars.order - b.bars.order).indexOf(series);
      for (let at = 0; place >= 0 && at < points.length; at += pointsize) {
        if (points[at] !== null) points[at] += (place - (bars.length - 1) / 2) * series.bars.barWidth;
      }
    }),
});
