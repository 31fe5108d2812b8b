//! Packing many small splits into few, each from one node or else from one rack.

use std::collections::BTreeMap;

use super::Split;

/// What is left on a node joins the rest of its rack if it is less than this share of a full pack.
const LEAST_SHARE: u64 = 16;

/// Splits that one map reads in turn, each with its length.
pub type Pack<S> = Vec<(u64, S)>;

pub fn alone<S>(split: Split<S>) -> Split<Pack<S>> {
    let length = split.length;
    split.map(|raw| vec![(length, raw)])
}

fn absorb<S>(pack: &mut Split<Pack<S>>, other: Split<Pack<S>>) {
    pack.raw.extend(other.raw);
    pack.length += other.length;
    for place in other.places {
        if !pack.places.contains(&place) {
            pack.places.push(place);
        }
    }
}

/// Adds to the last pack, or starts another if that would pass the limit.
fn add<S>(packs: &mut Vec<Split<Pack<S>>>, part: Split<Pack<S>>, limit: u64) {
    match packs.last_mut() {
        Some(last) if last.length + part.length <= limit => absorb(last, part),
        _ => packs.push(part),
    }
}

/// Gives each split to the least loaded of its nodes, and packs those of a node up to `limit`
/// bytes.
pub fn pack<S>(splits: Vec<Split<S>>, limit: u64) -> Vec<Split<Pack<S>>> {
    let mut by_node = BTreeMap::<_, (u64, Vec<_>)>::new();
    for mut split in splits {
        let load = |place: &(String, String)| {
            by_node
                .get(&Some(place.clone()))
                .map_or(0, |(bytes, _)| *bytes)
        };
        let place = std::mem::take(&mut split.places)
            .into_iter()
            .min_by_key(load);
        split.places.extend(place.clone());
        let (bytes, packs) = by_node.entry(place).or_default();
        *bytes += split.length + 1;
        add(packs, alone(split), limit);
    }
    let mut all = Vec::new();
    let mut by_rack = BTreeMap::<_, Vec<_>>::new();
    for (place, (_, mut packs)) in by_node {
        if let Some(rest) = packs.pop_if(|last| last.length < limit / LEAST_SHARE) {
            let rack = place.map(|(_, rack)| rack);
            add(by_rack.entry(rack).or_default(), rest, limit);
        }
        all.extend(packs);
    }
    all.into_iter()
        .chain(by_rack.into_values().flatten())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_packs_come_from_one_node_and_the_rest_from_one_rack() {
        let node_of = |file: u32| file % 4;
        let place = |node: u32| (format!("node-{node}"), format!("rack-{}", node / 2));
        let splits = (0..404).map(|file| Split {
            raw: file,
            length: 10,
            places: vec![place(node_of(file))],
        });
        let packs = pack(splits.collect(), 1000);
        let shapes: Vec<_> = packs
            .iter()
            .map(|pack| (pack.length, pack.places.clone()))
            .collect();
        let full = (0..4).map(|node| (1000, vec![place(node)]));
        assert_eq!(
            shapes,
            full.chain([0, 2].map(|it| (20, vec![place(it), place(it + 1)])))
                .collect::<Vec<_>>()
        );
        assert!(packs.iter().all(|pack| {
            pack.raw
                .iter()
                .all(|(_, file)| pack.places.contains(&place(node_of(*file))))
        }));
    }
}
