//! A folder's entries in name order, four bytes each.

use super::reach::Reach;
use super::usage::Usage;

/// Entries are kept in chunks, so that an insert into a folder of millions moves only a few of
/// them.
const CHUNK_LIMIT: usize = 1024;

/// Slots of inodes. Names live in the inodes, so searches take a function that looks them up.
#[derive(Default)]
pub struct Children {
    /// None is empty.
    chunks: Vec<Vec<u32>>,
    len: usize,
    /// No path below the folder goes further. It does not shrink when entries leave.
    pub reach: Reach,
    /// Of all that is below the folder, and all that only snapshots hold there.
    pub usage: Usage,
}

#[derive(Clone, Copy)]
pub struct Position {
    chunk: usize,
    index: usize,
}

impl Children {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Where `name` is, or else where it belongs.
    pub fn search<'a>(
        &self,
        name: &str,
        name_of: impl Fn(u32) -> &'a str,
    ) -> Result<Position, Position> {
        let Some(last) = self.chunks.last() else {
            return Err(Position { chunk: 0, index: 0 });
        };
        // Checkpoints and many writers add names in order.
        if name_of(last[last.len() - 1]) < name {
            return Err(Position {
                chunk: self.chunks.len() - 1,
                index: last.len(),
            });
        }
        let chunk = self
            .chunks
            .partition_point(|slots| name_of(slots[slots.len() - 1]) < name);
        let found = self.chunks[chunk].binary_search_by(|&slot| name_of(slot).cmp(name));
        found
            .map(|index| Position { chunk, index })
            .map_err(|index| Position { chunk, index })
    }

    pub fn at(&self, position: Position) -> u32 {
        self.chunks[position.chunk][position.index]
    }

    pub fn insert(&mut self, Position { chunk, index }: Position, slot: u32) {
        self.len += 1;
        let Some(slots) = self.chunks.get_mut(chunk) else {
            self.chunks = vec![vec![slot]];
            return;
        };
        if slots.len() == CHUNK_LIMIT {
            let mut upper = slots.split_off(CHUNK_LIMIT / 2);
            slots.shrink_to_fit();
            match index.checked_sub(CHUNK_LIMIT / 2) {
                Some(index) => upper.insert(index, slot),
                None => slots.insert(index, slot),
            }
            self.chunks.insert(chunk + 1, upper);
        } else {
            slots.insert(index, slot);
        }
    }

    pub fn remove(&mut self, Position { chunk, index }: Position) {
        self.len -= 1;
        self.chunks[chunk].remove(index);
        if self.chunks[chunk].is_empty() {
            self.chunks.remove(chunk);
        }
    }

    pub fn last(&self) -> Option<u32> {
        self.chunks.last()?.last().copied()
    }

    pub fn remove_last(&mut self) {
        if let Some(slots) = self.chunks.last() {
            self.remove(Position {
                chunk: self.chunks.len() - 1,
                index: slots.len() - 1,
            });
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.chunks.iter().flatten().copied()
    }

    /// The entries whose names sort after `name`, and how many they are.
    pub fn after<'a>(
        &self,
        name: &str,
        name_of: impl Fn(u32) -> &'a str,
    ) -> (impl Iterator<Item = u32>, usize) {
        let (chunk, skip) = match self.search(name, name_of) {
            Ok(found) => (found.chunk, found.index + 1),
            Err(next) => (next.chunk, next.index),
        };
        let chunks = &self.chunks[chunk..];
        (
            chunks.iter().flatten().copied().skip(skip),
            chunks.iter().map(Vec::len).sum::<usize>() - skip,
        )
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_large_folder_agrees_with_a_sorted_set() {
        let names: Vec<String> = (0..6000).map(|number| format!("{number:04}")).collect();
        let name_of = |slot: u32| names[slot as usize].as_str();
        let mut random = fastrand::Rng::with_seed(1);
        let mut children = Children::default();
        let mut model = BTreeSet::new();
        for _ in 0..20_000 {
            let slot = random.u32(..6000);
            match children.search(name_of(slot), name_of) {
                Ok(position) => {
                    assert!(children.at(position) == slot && model.remove(&slot));
                    children.remove(position);
                }
                Err(position) => {
                    assert!(model.insert(slot));
                    children.insert(position, slot);
                }
            }
        }
        assert!(children.chunks.len() > 2);
        for start in (0..6000).step_by(97) {
            let (rest, count) = children.after(name_of(start), name_of);
            assert!(rest.eq(model.range(start + 1..).copied()));
            assert_eq!(count, model.range(start + 1..).count());
        }
    }
}
