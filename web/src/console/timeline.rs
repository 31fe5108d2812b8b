//! A job's attempts as bars over time, with a band for each node.

use std::collections::BTreeMap;

use maud::{Markup, html};
use sengi_base::clock;
use sengi_dfs::{Attempt, AttemptState, JobStatus, Locality, TaskKind};

use super::jobs::log_link;
use super::layout::span;

/// Past this, the shortest of the attempts that went well are left out.
const BAR_LIMIT: usize = 3000;
const LEFT: f64 = 110.0;
const WIDTH: f64 = 960.0;
const AXIS_HEIGHT: usize = 22;
const LANE_HEIGHT: usize = 15;
const BAND_GAP: usize = 8;
const LEGEND: [(&str, &str); 8] = [
    ("node", "map on its node"),
    ("rack", "map in its rack"),
    ("off", "map elsewhere"),
    ("reduce", "reduce"),
    ("service", "setup, cleanup"),
    ("failed", "failed"),
    ("node killed", "killed"),
    ("node backup", "backup"),
];

fn classes(attempt: &Attempt) -> String {
    let colour = match (attempt.state, attempt.kind, attempt.locality) {
        (AttemptState::Failed, _, _) => "failed",
        (_, _, Some(Locality::Node)) => "node",
        (_, _, Some(Locality::Rack)) => "rack",
        (_, TaskKind::Map, _) => "off",
        (_, TaskKind::Reduce, _) => "reduce",
        _ => "service",
    };
    let marks = [
        (attempt.state == AttemptState::Killed, " killed"),
        (attempt.speculative, " backup"),
    ];
    marks
        .iter()
        .filter(|mark| mark.0)
        .fold(format!("bar {colour}"), |all, mark| all + mark.1)
}

/// The attempts of one node, each in the first lane that is free when it starts.
#[derive(Default)]
struct Band<'a> {
    free_from: Vec<u64>,
    bars: Vec<(usize, &'a Attempt)>,
}

pub fn draw(job: &JobStatus, attempts: &[Attempt]) -> Markup {
    let end = job.finish_ms.unwrap_or_else(clock::wall_ms);
    let (total, finish) = (
        end.saturating_sub(job.start_ms).max(1),
        |attempt: &Attempt| attempt.finish_ms.unwrap_or(end),
    );
    let took = |attempt: &Attempt| finish(attempt).saturating_sub(attempt.start_ms);
    let scale =
        |milliseconds: u64| (milliseconds as f64 / total as f64 * WIDTH * 10.0).round() / 10.0;
    let x = |time: u64| LEFT + scale(time.saturating_sub(job.start_ms));

    let mut shown: Vec<&Attempt> = attempts.iter().collect();
    shown.sort_by_key(|it| {
        (
            it.state == AttemptState::Succeeded && !it.speculative,
            std::cmp::Reverse(took(it)),
        )
    });
    shown.truncate(BAR_LIMIT);
    shown.sort_by_key(|attempt| attempt.start_ms);
    let mut bands = BTreeMap::<(usize, &str), Band>::new();
    for attempt in &shown {
        let band = bands
            .entry((attempt.node.len(), &attempt.node))
            .or_default();
        let lane = band
            .free_from
            .iter()
            .position(|&time| time <= attempt.start_ms)
            .unwrap_or(band.free_from.len());
        band.free_from.resize(band.free_from.len().max(lane + 1), 0);
        band.free_from[lane] = finish(attempt);
        band.bars.push((lane, attempt));
    }
    let mut tops = vec![AXIS_HEIGHT];
    bands.values().for_each(|band| {
        tops.push(tops[tops.len() - 1] + band.free_from.len() * LANE_HEIGHT + BAND_GAP)
    });
    let height = tops[tops.len() - 1];
    let mut steps = (0..12).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
    let step = steps.find(|step| total / step < 10).unwrap_or(total);

    html! {
        svg.timeline viewBox={ "0 0 " (LEFT + WIDTH + 30.0) " " (height) } aria-label="Attempts over time" {
            @for tick in (0..=total).step_by(step as usize) {
                line x1=(LEFT + scale(tick)) x2=(LEFT + scale(tick)) y1=(AXIS_HEIGHT - 4) y2=(height) {}
                text.tick x=(LEFT + scale(tick)) y="12" { (span(tick)) }
            }
            @for (((_, node), band), top) in bands.iter().zip(&tops) {
                line x1="0" x2=(LEFT + WIDTH) y1=(top) y2=(top) {}
                text x="0" y=(top + LANE_HEIGHT) { (sengi_base::text::abridge(node, 14)) }
                @for (lane, attempt) in &band.bars {
                    @let y = top + BAND_GAP / 2 + lane * LANE_HEIGHT;
                    a href=(log_link(&job.id, &attempt.id)) {
                        title { (attempt.id) ": " (attempt.state) " after " (span(took(attempt))) }
                        rect class=(classes(attempt)) x=(x(attempt.start_ms)) y=(y)
                            width=(scale(took(attempt)).max(2.0)) height=(LANE_HEIGHT - 2) rx="2" {}
                        @if attempt.state == AttemptState::Failed {
                            text.cross x=(x(finish(attempt))) y=(y + 11) { "✕" }
                        }
                    }
                }
            }
        }
        p.legend {
            @for (class, meaning) in LEGEND {
                span { svg viewBox="0 0 20 12" { rect class=(class) width="20" height="12" rx="2" {} } (meaning) }
            }
            @if shown.len() < attempts.len() { span { (attempts.len() - shown.len()) " short attempts are left out" } }
        }
    }
}
