//! A job's attempts as bars over time, with a band for each node.

use std::collections::BTreeMap;

use maud::{Markup, html};
use sengi_base::clock;
use sengi_base::text::{abridge, span};
use sengi_dfs::{JobKind, JobStatus};
use sengi_proto::jobs::{Attempt, AttemptState, Inspection, Locality, TaskKind};

use super::layout::{self, number};
use super::{attempts, links};

/// Past this, the shortest of the attempts that went well are left out.
pub const BAR_LIMIT: u32 = 1000;
const LEFT: f64 = 110.0;
const WIDTH: f64 = 960.0;
const AXIS_HEIGHT: usize = 22;
const LANE_HEIGHT: usize = 15;
const BAND_GAP: usize = 8;
/// Each is listed if some bar has its class.
const LEGEND: [(&str, &str); 10] = [
    ("node", "map on its node"),
    ("rack", "map in its rack"),
    ("off", "map elsewhere"),
    ("map", "map"),
    ("worker", "worker"),
    ("reduce", "reduce"),
    ("service", "setup, cleanup, driver"),
    ("failed", "failed"),
    ("killed", "killed"),
    ("backup", "backup"),
];

fn classes(attempt: &Attempt, job: &JobStatus) -> String {
    let is_graph = job.kind == JobKind::Graph;
    let colour = match (
        attempt.state(),
        attempt.id.kind(),
        attempts::locality(attempt, is_graph),
    ) {
        (AttemptState::Failed, _, _) => "failed",
        (_, _, Some(Locality::Node)) => "node",
        (_, _, Some(Locality::Rack)) => "rack",
        (_, _, Some(Locality::Off)) => "off",
        (_, TaskKind::Map, None) if is_graph => "worker",
        (_, TaskKind::Map, None) => "map",
        (_, TaskKind::Reduce, None) => "reduce",
        _ => "service",
    };
    let mut classes = format!("bar {colour}");
    if attempt.state() == AttemptState::Killed {
        classes += " killed";
    }
    if attempt.speculative {
        classes += " backup";
    }
    classes
}

/// The job's time, laid across the picture.
struct Axis {
    start_ms: u64,
    /// Now, while the job runs.
    end_ms: u64,
}

impl Axis {
    fn total_ms(&self) -> u64 {
        self.end_ms.saturating_sub(self.start_ms).max(1)
    }

    fn finish_ms(&self, attempt: &Attempt) -> u64 {
        attempt.finish_ms.unwrap_or(self.end_ms)
    }

    fn duration_ms(&self, attempt: &Attempt) -> u64 {
        self.finish_ms(attempt).saturating_sub(attempt.start_ms)
    }

    /// To a tenth of a unit, which keeps the markup short.
    fn width(&self, milliseconds: u64) -> f64 {
        (milliseconds as f64 / self.total_ms() as f64 * WIDTH * 10.0).round() / 10.0
    }

    fn x(&self, epoch_ms: u64) -> f64 {
        LEFT + self.width(epoch_ms.saturating_sub(self.start_ms))
    }

    /// The least of 1, 2, 5, 10, 20 and so on that gives at most ten ticks.
    fn tick_ms(&self) -> u64 {
        let total = self.total_ms();
        let mut steps = (0..12).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        steps.find(|step| total / step < 10).unwrap_or(total)
    }
}

/// The attempts of one node, each in the first lane that is free when it starts.
#[derive(Default)]
struct Band<'a> {
    top: usize,
    /// By lane.
    free_from: Vec<u64>,
    /// Each with its lane.
    bars: Vec<(usize, &'a Attempt)>,
}

impl<'a> Band<'a> {
    fn add(&mut self, attempt: &'a Attempt, finish_ms: u64) {
        let free_lane = self
            .free_from
            .iter()
            .position(|&time| time <= attempt.start_ms);
        let lane = match free_lane {
            Some(lane) => {
                self.free_from[lane] = finish_ms;
                lane
            }
            None => {
                self.free_from.push(finish_ms);
                self.free_from.len() - 1
            }
        };
        self.bars.push((lane, attempt));
    }

    fn height(&self) -> usize {
        self.free_from.len() * LANE_HEIGHT + BAND_GAP
    }
}

fn bar(job: &JobStatus, attempt: &Attempt, axis: &Axis, y: usize) -> Markup {
    let duration_ms = axis.duration_ms(attempt);
    html! {
        // The keyboard reaches the same pages through the table of attempts.
        a href=(links::log(attempt.id)) tabindex="-1" {
            title { (attempts::task_name(attempt, job.kind == JobKind::Graph)) ": " (span(duration_ms)) }
            rect class=(classes(attempt, job)) x=(axis.x(attempt.start_ms)) y=(y)
                width=(axis.width(duration_ms).max(2.0)) height=(LANE_HEIGHT - 2) rx="2" {}
            @if attempt.state() == AttemptState::Failed {
                text.cross x=(axis.x(axis.finish_ms(attempt))) y=(y + 11) { "✕" }
            }
        }
    }
}

pub fn draw(job: &JobStatus, inspection: &Inspection) -> Markup {
    let axis = Axis {
        start_ms: job.start_ms,
        end_ms: job.finish_ms.unwrap_or_else(clock::wall_ms),
    };
    let shown = &inspection.bars;
    let left_out = inspection.attempts.saturating_sub(shown.len() as u32);
    let used: Vec<String> = shown.iter().map(|attempt| classes(attempt, job)).collect();
    let is_used = |class| {
        used.iter()
            .any(|classes| classes.split(' ').any(|used| used == class))
    };

    // By the name's length first, so that node-10 follows node-9.
    let mut bands = BTreeMap::<(usize, &str), Band>::new();
    for attempt in shown {
        let band = bands
            .entry((attempt.node.len(), &attempt.node))
            .or_default();
        band.add(attempt, axis.finish_ms(attempt));
    }
    let mut height = AXIS_HEIGHT;
    for band in bands.values_mut() {
        band.top = height;
        height += band.height();
    }

    let picture = html! {
        svg.timeline viewBox={ "0 0 " (LEFT + WIDTH + 30.0) " " (height) } {
            @for tick in (0..=axis.total_ms()).step_by(axis.tick_ms() as usize) {
                @let x = LEFT + axis.width(tick);
                line x1=(x) x2=(x) y1=(AXIS_HEIGHT - 4) y2=(height) {}
                text.tick x=(x) y="12" { (span(tick)) }
            }
            @for ((_, node), band) in &bands {
                line x1="0" x2=(LEFT + WIDTH) y1=(band.top) y2=(band.top) {}
                text x="0" y=(band.top + LANE_HEIGHT) { (abridge(node, 14)) }
                @for (lane, attempt) in &band.bars {
                    (bar(job, attempt, &axis, band.top + BAND_GAP / 2 + lane * LANE_HEIGHT))
                }
            }
        }
    };
    html! {
        (layout::wide("Attempts over time", picture))
        p.legend {
            @for (class, meaning) in LEGEND {
                @if is_used(class) {
                    span {
                        svg viewBox="0 0 20 12" aria-hidden="true" { rect class=(class) width="20" height="12" rx="2" {} }
                        (meaning)
                    }
                }
            }
            @if left_out > 0 { span { (number(left_out)) " shorter attempts are left out" } }
        }
    }
}
