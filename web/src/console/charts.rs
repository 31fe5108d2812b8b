//! Small charts of the last hour.

use std::time::Duration;

use maud::{Markup, html};
use sengi_base::text::{byte_size, count};

use super::history::{INTERVAL, SPAN, Sample};

const WIDTH: f64 = 360.0;
const HEIGHT: f64 = 60.0;

struct Line {
    name: &'static str,
    value: fn(&Sample) -> u64,
}

pub fn draw(samples: &[Sample]) -> Markup {
    let line = |name, value| Line { name, value };
    let space = [
        line("stored", |sample| sample.stored),
        line("free", |sample| sample.free),
    ];
    let traffic = [
        line("written", |sample| sample.received),
        line("read", |sample| sample.sent),
    ];
    let slots = [
        line("in use", |sample| sample.used_slots),
        line("in all", |sample| sample.slots),
    ];
    html! {
        div.cards.charts {
            (chart("Space", &space, samples, byte_size))
            (chart("Traffic", &traffic, samples, |rate| byte_size(rate) + "/s"))
            (chart("Slots", &slots, samples, |slots| slots.to_string()))
        }
    }
}

fn chart(title: &str, lines: &[Line; 2], samples: &[Sample], words: fn(u64) -> String) -> Markup {
    let values = lines.iter().flat_map(|line| samples.iter().map(line.value));
    let highest = values.max().unwrap_or(0);
    let classes = ["first", "second"];
    // A young cluster's lines would be dots on an axis of an hour.
    let age = samples
        .first()
        .map_or(Duration::ZERO, |oldest| oldest.time.elapsed());
    let minutes = (age.as_secs() / 60 + 1).min(SPAN.as_secs() / 60);
    let axis = Duration::from_mins(minutes);
    let caption = format!("over {}", count(minutes, "minute"));
    html! {
        figure {
            figcaption { (title) " " span.quiet { (caption) ", up to " (words(highest)) } }
            svg viewBox={ "-3 -3 " (WIDTH + 6.0) " " (HEIGHT + 6.0) } role="img" aria-label={ (title) " " (caption) } {
                line x1="0" x2=(WIDTH) y1=(HEIGHT) y2=(HEIGHT) {}
                @for (line, class) in lines.iter().zip(classes) { path class=(class) d=(trace(line, samples, axis, highest)) {} }
            }
            p.legend {
                @for (line, class) in lines.iter().zip(classes) {
                    span {
                        svg height="10" aria-hidden="true" { path class=(class) d="M0 5 h20" {} }
                        @if let Some(latest) = samples.last() { (words((line.value)(latest))) " " }
                        (line.name)
                    }
                }
            }
        }
    }
}

/// The line is broken where samples are missing.
fn trace(line: &Line, samples: &[Sample], axis: Duration, highest: u64) -> String {
    let mut path = String::new();
    let mut last_time = None;
    for sample in samples {
        let x = WIDTH * (1.0 - sample.time.elapsed().div_duration_f64(axis)).max(0.0);
        let y = HEIGHT * (1.0 - (line.value)(sample) as f64 / highest.max(1) as f64);
        let is_joined = last_time.is_some_and(|time| sample.time - time < 3 * INTERVAL);
        path += &if is_joined {
            format!("L{x:.0} {y:.0}")
        } else {
            format!("M{x:.0} {y:.0}h0")
        };
        last_time = Some(sample.time);
    }
    path
}
