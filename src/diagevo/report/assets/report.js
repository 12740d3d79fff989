// Starts the two browsers, and draws the charts.
"use strict";

const pause = () => new Promise((resume) => setTimeout(resume));

// Plotly takes longer to start than all the rest, so it runs once the page can be used, and one chart at a time.
async function drawCharts() {
  await pause();
  document.body.append(element("script", "", byId("plotly").textContent));
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  for (const [id, { data, layout }] of Object.entries(JSON.parse(byId("figures").textContent))) {
    await pause();
    await Plotly.newPlot(byId(`chart-${id}`), data, layout, config);
  }
  document.body.classList.add("drawn");
}

document.body.classList.add("scripted");
startHistory(startMemory(startCandidates()));
if (byId("plotly")) addEventListener("load", () => requestAnimationFrame(drawCharts));
