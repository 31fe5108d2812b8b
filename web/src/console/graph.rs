//! A graph of tasks as an arc diagram: a row for each function, and an arc beside them for each kind of edge.

use maud::{Markup, html};
use sengi_base::text;
use sengi_dfs::{GraphEdge, GraphStatus};

/// In pixels. The table's rows have the same height, so that the arcs meet them.
const ROW_HEIGHT: usize = 36;
const ARCS_WIDTH: usize = 150;
const KINDS: [&str; 4] = ["spawn", "result", "file", "stream"];

/// Edges of different kinds between the same functions lie side by side.
fn arc(edge: &GraphEdge) -> String {
    let middle = |position: usize| (position + 1) * ROW_HEIGHT + ROW_HEIGHT / 2;
    let start = middle(edge.from) + 5;
    let end = middle(edge.to) - 5;
    let lane = KINDS
        .iter()
        .position(|kind| *kind == edge.kind)
        .unwrap_or(0);
    let reach = 36 + 14 * lane + 22 * edge.from.abs_diff(edge.to).min(4);
    let bend = ARCS_WIDTH as isize - reach as isize;
    format!(
        "M{ARCS_WIDTH} {start} C{bend} {start} {bend} {end} {ARCS_WIDTH} {end} m-7 -4 l7 4 l-7 4"
    )
}

pub fn draw(graph: &GraphStatus) -> Markup {
    let height = (graph.functions.len() + 1) * ROW_HEIGHT;
    html! {
        @if graph.waiting_gang > 0 {
            p.alert { "It waits until " (graph.waiting_gang) " workers can run at once." }
        }
        div.graph.wide role="region" aria-label="Functions" tabindex="0" {
            svg width=(ARCS_WIDTH) height=(height) role="img" aria-label="Edges between the functions" {
                @for edge in &graph.edges {
                    path class=(edge.kind) d=(arc(edge)) {
                        title {
                            (graph.functions[edge.from].name) " to " (graph.functions[edge.to].name) ": "
                            (text::count(edge.count, &edge.kind))
                        }
                    }
                }
            }
            table {
                tr {
                    th { "Function" } th.number { "Finished" } th.number { "Running" }
                    th.number { "Waiting" } th.number { "Run again" }
                }
                @for function in &graph.functions {
                    tr {
                        td { (function.name) }
                        td.number { (function.finished) } td.number { (function.running) }
                        td.number { (function.waiting) } td.number { (function.reruns) }
                    }
                }
            }
        }
        p.legend {
            @for kind in KINDS {
                span { svg height="10" aria-hidden="true" { path class=(kind) d="M0 5 h20" {} } (kind) }
            }
        }
    }
}
