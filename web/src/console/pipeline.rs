//! The jobs of one run of a program as a graph. Each stands below all those whose output it reads.

use std::collections::HashMap;

use maud::{Markup, html};
use sengi_base::clock;
use sengi_base::text::{one_line, span};
use sengi_proto::JobId;
use sengi_proto::jobs::JobStatus;

use super::{layout, links};

/// Of a longer pipeline, those around the present job are shown.
const STAGE_LIMIT: usize = 40;
const BOX_WIDTH: usize = 190;
const BOX_HEIGHT: usize = 44;
const COLUMN: usize = BOX_WIDTH + 24;
const ROW: usize = BOX_HEIGHT + 26;
const NAME_LETTERS: usize = 22;

#[derive(Clone, Copy)]
struct Place {
    row: usize,
    column: usize,
}

impl Place {
    fn x(self) -> usize {
        self.column * COLUMN + 2
    }

    fn y(self) -> usize {
        self.row * ROW + 2
    }
}

fn predecessors(job: &JobStatus) -> &[JobId] {
    job.pipeline
        .as_ref()
        .map_or(&[], |pipeline| &pipeline.after)
}

/// Takes the jobs in the order in which they were submitted, so that each comes after its predecessors.
fn arrange(jobs: &[JobStatus]) -> HashMap<JobId, Place> {
    let mut places = HashMap::<JobId, Place>::new();
    for job in jobs {
        let above = predecessors(job).iter().filter_map(|id| places.get(id));
        let row = above.map(|place| place.row + 1).max().unwrap_or(0);
        let column = places.values().filter(|place| place.row == row).count();
        places.insert(job.job, Place { row, column });
    }
    places
}

/// One that passes other rows swings out to the right of the boxes there.
fn arrow(from: Place, to: Place) -> String {
    let start_y = from.y() + BOX_HEIGHT;
    let start_x = from.x() + BOX_WIDTH / 2;
    let end_x = to.x() + BOX_WIDTH / 2;
    let end_y = to.y();
    let mut path = format!("M{start_x} {start_y}");
    if to.row > from.row + 1 {
        let gap_x = from.x() + BOX_WIDTH + 12;
        path += &format!(" L{gap_x} {} V{}", start_y + 10, end_y - 18);
    }
    path + &format!(" L{end_x} {} V{end_y} m-4 -6 l4 6 l4 -6", end_y - 8)
}

fn stage(job: &JobStatus, place: Place, is_present: bool) -> Markup {
    let state = job
        .state()
        .as_str_name()
        .rsplit('_')
        .next()
        .unwrap_or_default()
        .to_lowercase();
    let elapsed_ms = job
        .finish_ms
        .unwrap_or_else(clock::wall_ms)
        .saturating_sub(job.start_ms);
    let name = one_line(&job.name);
    let mut label: String = name.chars().take(NAME_LETTERS).collect();
    if label.len() < name.len() {
        label.push('…');
    }
    html! {
        a id={ "stage-" (job.job) } href=(links::job(job.job)) aria-current=[is_present.then_some("page")] {
            title { (name) }
            rect class={ "stage " (state) } x=(place.x()) y=(place.y()) width=(BOX_WIDTH) height=(BOX_HEIGHT) rx="6" {}
            text x=(place.x() + 10) y=(place.y() + 18) { (label) }
            text.quiet x=(place.x() + 10) y=(place.y() + 35) { (state) ", " (span(elapsed_ms)) }
        }
    }
}

/// Draws nothing for a single job.
pub fn draw(all: &[JobStatus], present: JobId) -> Markup {
    if all.len() < 2 {
        return html! {};
    }
    let position = all
        .iter()
        .position(|job| job.job == present)
        .unwrap_or(all.len());
    let first = position
        .saturating_sub(STAGE_LIMIT / 2)
        .min(all.len().saturating_sub(STAGE_LIMIT));
    let jobs = &all[first..all.len().min(first + STAGE_LIMIT)];
    let places = arrange(jobs);
    let width = places
        .values()
        .map(|place| place.x() + COLUMN)
        .max()
        .unwrap_or(0);
    let height = places
        .values()
        .map(|place| place.y() + BOX_HEIGHT + 2)
        .max()
        .unwrap_or(0);
    let picture = html! {
        svg.pipeline width=(width) height=(height) {
            @for job in jobs {
                @let to = places[&job.job];
                @for &from in predecessors(job).iter().filter_map(|id| places.get(id)) {
                    @if from.row < to.row { path d=(arrow(from, to)) {} }
                }
            }
            @for job in jobs { (stage(job, places[&job.job], job.job == present)) }
        }
    };
    html! {
        section #pipeline {
            h2 { "Pipeline" }
            (layout::wide("Stages", picture))
            @if jobs.len() < all.len() {
                p.quiet { "Stages " (first + 1) " to " (first + jobs.len()) " of " (all.len()) " are shown." }
            }
        }
    }
}
