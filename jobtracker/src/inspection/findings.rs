//! Saying in words what has held a job up. Each finding has a floor, below which it would only be noise.

use sengi_base::settings::{COMBINE_INPUT, SORT_MB};
use sengi_base::text::{byte_size, count, span};
use sengi_proto::jobs::{AttemptState, HeavyKey, JobKind, JobStatus, TaskKind};

use super::table::{Row, Table};

/// A skewed reducer has this many times the others' mean input, and at least so many bytes more.
const SKEW: f64 = 3.0;
const LEAST_SKEW: u64 = 1 << 20;
/// A slow node's maps take this many times as long as other nodes' do, and at least so much longer.
const SLOWNESS: f64 = 2.0;
const LEAST_DELAY_MS: u64 = 500;
/// A straggler takes this many times the usual time, so much longer, and this share of the job's time.
const STRAGGLING: u64 = 3;
const LEAST_STRAGGLE_MS: u64 = 1000;
const STRAGGLER_SHARE: f64 = 0.25;
/// A record that fits its buffer is spilled once.
const SPILLS_PER_RECORD: f64 = 1.5;
const LEAST_SPILLED: u64 = 10_000;
const SMALL_SPLIT: u64 = 1 << 20;
const LEAST_SMALL_SPLITS: usize = 50;
/// A wait counts if it is this share of the job's time, and at least so long.
const WAITING_SHARE: f64 = 0.2;
const LEAST_WAIT_MS: u64 = 1000;

pub fn find(
    status: &JobStatus,
    table: &Table,
    now_ms: u64,
    heavy_keys: impl Fn(&Row) -> Vec<HeavyKey>,
) -> Vec<String> {
    let elapsed_ms = status
        .finish_ms
        .unwrap_or(now_ms)
        .saturating_sub(status.start_ms);
    let mut findings = Vec::from_iter(waiting(status, elapsed_ms));
    // A graph's maps are only the places of its workers.
    if status.kind() == JobKind::Graph {
        return findings;
    }
    let maps = one_for_each_task(table, TaskKind::Map);
    let reducers = one_for_each_task(table, TaskKind::Reduce);
    findings.extend(skew(&reducers, heavy_keys));
    findings.extend(slow_node(table, now_ms).or_else(|| straggler(table, elapsed_ms, now_ms)));
    findings.extend(spills(&maps));
    findings.extend(small_files(&maps));
    findings
}

/// The attempt that has succeeded, or else one that runs.
fn one_for_each_task(table: &Table, kind: TaskKind) -> Vec<&Row> {
    let mut rows: Vec<&Row> = table
        .rows
        .iter()
        .filter(|row| row.id.kind() == kind)
        .collect();
    rows.retain(|row| matches!(row.state, AttemptState::Succeeded | AttemptState::Running));
    rows.sort_by_key(|row| (row.id.index, row.state != AttemptState::Succeeded));
    rows.dedup_by_key(|row| row.id.index);
    rows
}

/// The lower of the two middle ones, if there are two.
fn median<T: Copy + Ord>(values: &mut [T]) -> Option<T> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

fn waiting(status: &JobStatus, elapsed_ms: u64) -> Option<String> {
    let waited_ms = status.waited_ms().min(elapsed_ms);
    if waited_ms < LEAST_WAIT_MS || (waited_ms as f64) < WAITING_SHARE * elapsed_ms as f64 {
        return None;
    }
    Some(format!(
        "It lost about {} of its {} waiting for slots. `sengi admin scheduler` shows who has them; a queue with more \
         weight, or preemption, gets them sooner.",
        span(waited_ms),
        span(elapsed_ms)
    ))
}

fn skew(reducers: &[&Row], heavy_keys: impl Fn(&Row) -> Vec<HeavyKey>) -> Option<String> {
    // One that is still copying has not counted its input yet.
    let mut reducers = reducers.to_vec();
    reducers.retain(|row| row.state == AttemptState::Succeeded || row.amounts.bytes_in > 0);
    if reducers.len() < 2 {
        return None;
    }
    let heaviest = reducers.iter().max_by_key(|row| row.amounts.bytes_in)?;
    let most = heaviest.amounts.bytes_in;
    let total: f64 = reducers.iter().map(|row| row.amounts.bytes_in as f64).sum();
    let others_mean = (total - most as f64) / (reducers.len() - 1) as f64;
    if (most as f64) < SKEW * others_mean || most.saturating_sub(others_mean as u64) < LEAST_SKEW {
        return None;
    }
    let mut finding = format!(
        "Reducer {} is skewed: it got {}, and the others {} each.",
        heaviest.id.index,
        byte_size(most),
        byte_size(others_mean as u64)
    );
    let mut keys = Vec::new();
    for HeavyKey { key, records } in heavy_keys(heaviest) {
        keys.push(format!("{key} ({})", count(records, "record")));
    }
    if !keys.is_empty() {
        finding += &format!(" Its heaviest keys: {}.", keys.join(", "));
    }
    Some(finding + " A combiner, or a key with a second part, spreads the work.")
}

/// Only maps of about the usual size are compared. One that was killed or still runs counts if it is
/// slow already, since a slow node's maps often lose to their backups.
fn slow_node(table: &Table, now_ms: u64) -> Option<String> {
    let maps = || {
        table
            .rows
            .iter()
            .filter(|row| row.id.kind() == TaskKind::Map)
    };
    let usual_size = median(&mut Vec::from_iter(maps().map(|row| row.amounts.bytes_in)))?;
    let usual_sizes = usual_size / 3 * 2..=usual_size.saturating_add(usual_size / 2);
    let comparable = || maps().filter(|row| usual_sizes.contains(&row.amounts.bytes_in));
    let succeeded = comparable().filter(|row| row.state == AttemptState::Succeeded);
    let usual_ms = median(&mut Vec::from_iter(
        succeeded.map(|row| row.duration_ms(now_ms)),
    ))?;

    let mut times_by_node = vec![Vec::new(); table.nodes.len()];
    for row in comparable() {
        let time_ms = row.duration_ms(now_ms);
        if row.state == AttemptState::Succeeded
            || (row.state != AttemptState::Failed && time_ms > usual_ms)
        {
            times_by_node[row.node as usize].push(time_ms);
        }
    }
    // One slow map says more about its input than about its node.
    let mut medians = Vec::new();
    for (node, times) in table.nodes.iter().zip(&mut times_by_node) {
        if times.len() >= 2 {
            medians.push((median(times)?, node));
        }
    }
    medians.sort();
    let (slowest_ms, node) = medians.pop()?;
    let (others_ms, _) = median(&mut medians)?;
    if (slowest_ms as f64) < SLOWNESS * others_ms as f64 || slowest_ms - others_ms < LEAST_DELAY_MS
    {
        return None;
    }
    Some(format!(
        "The node {node} is slow: its maps take {}, and other nodes' {}. Look at its disks and its load.",
        span(slowest_ms),
        span(others_ms)
    ))
}

/// One that has lost to its backup counts too, since the job has waited for it until then.
fn straggler(table: &Table, elapsed_ms: u64, now_ms: u64) -> Option<String> {
    let maps = || {
        table
            .rows
            .iter()
            .filter(|row| row.id.kind() == TaskKind::Map)
    };
    let succeeded = maps().filter(|row| row.state == AttemptState::Succeeded);
    let usual_ms = median(&mut Vec::from_iter(
        succeeded.map(|row| row.duration_ms(now_ms)),
    ))?;
    let slowest = maps().max_by_key(|row| row.duration_ms(now_ms))?;
    let slowest_ms = slowest.duration_ms(now_ms);
    if slowest_ms < usual_ms.saturating_mul(STRAGGLING)
        || slowest_ms - usual_ms < LEAST_STRAGGLE_MS
        || (slowest_ms as f64) < STRAGGLER_SHARE * elapsed_ms as f64
    {
        return None;
    }
    Some(format!(
        "Map {} is a straggler: it has taken {} on {}, where the usual is {}. Look at its split and its log.",
        slowest.id.index,
        span(slowest_ms),
        table.node_of(slowest),
        span(usual_ms)
    ))
}

fn spills(maps: &[&Row]) -> Option<String> {
    let mut spilled = 0.0;
    let mut written = 0.0;
    for row in maps
        .iter()
        .filter(|row| row.state == AttemptState::Succeeded)
    {
        spilled += row.amounts.spilled_records as f64;
        written += row.amounts.records_out as f64;
    }
    if spilled < LEAST_SPILLED as f64 || written == 0.0 || spilled < SPILLS_PER_RECORD * written {
        return None;
    }
    Some(format!(
        "Its maps spill: they wrote each record to disk {:.1} times, where once would do. Raise {}, or use a combiner or \
         smaller splits.",
        spilled / written,
        SORT_MB.name
    ))
}

fn small_files(maps: &[&Row]) -> Option<String> {
    let with_blocks = maps.iter().filter(|row| row.has_blocks);
    let mut sizes: Vec<u64> = with_blocks.map(|row| row.amounts.bytes_in).collect();
    let usual = median(&mut sizes)?;
    // sengi 0.1.0 kept no sizes.
    if sizes.len() < LEAST_SMALL_SPLITS
        || usual >= SMALL_SPLIT
        || sizes.iter().all(|&size| size == 0)
    {
        return None;
    }
    Some(format!(
        "Its input is in too many small files or blocks: {} maps read about {} each, which is quicker than starting \
         one. Set {}=true, or merge the files.",
        sizes.len(),
        byte_size(usual),
        COMBINE_INPUT.name
    ))
}

#[cfg(test)]
mod tests {
    use sengi_proto::jobs::Attempt;
    use sengi_proto::{AttemptId, JobId};

    use super::*;

    /// Takes each map's node, state, seconds and MiB.
    fn table_of(maps: &[(u32, AttemptState, u64, u64)]) -> Table {
        let mut table = Table::default();
        for name in ["first", "second", "third"] {
            table.number_node(name);
        }
        for (index, &(node, state, seconds, mebibytes)) in (0..).zip(maps) {
            let attempt = Attempt {
                id: AttemptId::new(JobId::default(), TaskKind::Map, index, 0),
                state: state.into(),
                finish_ms: Some(seconds * 1000),
                input_length: Some(mebibytes << 20),
                ..Attempt::default()
            };
            table.rows.push(Row::of(index, &attempt, node));
        }
        table
    }

    #[test]
    fn a_straggler_is_far_slower_than_usual_and_holds_the_job_up() {
        let with = |seconds, job_seconds: u64| {
            let mut maps = vec![(0, AttemptState::Succeeded, 2, 64); 5];
            maps.push((1, AttemptState::Killed, seconds, 64));
            straggler(&table_of(&maps), job_seconds * 1000, 0)
        };
        let finding = with(9, 12).unwrap();
        assert!(
            finding.starts_with("Map 5 is a straggler: it has taken 9.0 s on second"),
            "{finding}"
        );
        assert_eq!(with(5, 12), None);
        assert_eq!(with(9, 100), None);
    }

    #[test]
    fn a_node_is_slow_only_by_several_maps_of_the_usual_size() {
        use AttemptState::{Killed, Succeeded};
        let with = |third: &[(AttemptState, u64, u64)]| {
            let mut maps = [(0, Succeeded, 2, 64), (1, Succeeded, 2, 64)].repeat(3);
            maps.extend(
                third
                    .iter()
                    .map(|&(state, seconds, size)| (2, state, seconds, size)),
            );
            slow_node(&table_of(&maps), 0)
        };
        let finding = with(&[(Succeeded, 9, 64), (Killed, 8, 64)]).unwrap();
        assert!(
            finding
                .starts_with("The node third is slow: its maps take 8.0 s, and other nodes' 2.0 s"),
            "{finding}"
        );
        assert_eq!(with(&[(Succeeded, 9, 64)]), None);
        assert_eq!(with(&[(Succeeded, 9, 64), (Succeeded, 2, 64)]), None);
        assert_eq!(with(&[(Succeeded, 9, 300), (Succeeded, 9, 300)]), None);
        assert_eq!(with(&[(Succeeded, 3, 64), (Succeeded, 3, 64)]), None);
    }
}
